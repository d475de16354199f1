"""An exception for each of the command's exit codes from 2 on."""

from collections.abc import Sequence
from typing import ClassVar

from ._results import Audit


class Error(Exception):
    """What went wrong and where. It never holds personal data."""

    exit_code: ClassVar[int]

    def __init__(self, message: str, hints: Sequence[str] = (), audit: Audit | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hints = list(hints)
        """What can be done about it. They spell options as the command does: `--max-kl` is `max_kl`."""
        self.audit = audit
        """The audit, if one of its checks is what failed."""

    def __str__(self) -> str:
        return "\nhint: ".join([self.message, *self.hints])


class InputError(Error, ValueError):
    """Bad usage or input."""

    exit_code = 2


class UntrustedError(Error):
    """A signature or a digest that does not hold, or weights that drifted from the ledger."""

    exit_code = 3


class CheckpointError(Error):
    """The wrong checkpoint, or one that is interrupted, locked or linked."""

    exit_code = 4


class IoError(Error):
    """I/O, network or internal."""

    exit_code = 5


BY_EXIT_CODE = {kind.exit_code: kind for kind in (InputError, UntrustedError, CheckpointError, IoError)}


class PatchWarning(UserWarning):
    """Something worth knowing that did not stop the work."""
