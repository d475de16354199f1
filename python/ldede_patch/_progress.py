"""Showing how far a command is, in a terminal, a notebook or a log."""

import sys
from typing import Any


class Progress:
    """Shows nothing. A subclass is called on the thread that called the command, and never with personal data."""

    def stage(self, name: str, total: int) -> None:
        """A stage of `total` steps begins, and the one before it is over."""

    def advance(self, steps: int) -> None:
        """That many more steps are done."""

    def note(self, message: str) -> None:
        """An interim result."""

    def close(self) -> None:
        """The command is over, in whatever way."""


class Lines(Progress):
    def stage(self, name: str, total: int) -> None:
        print(name, file=sys.stderr, flush=True)

    def note(self, message: str) -> None:
        print(f"  {message}", file=sys.stderr, flush=True)


class Bars(Progress):
    def __init__(self) -> None:
        # Imported late, so that the command starts quickly.
        from tqdm.auto import tqdm

        self._tqdm, self._bar = tqdm, tqdm(disable=True)

    def stage(self, name: str, total: int) -> None:
        self.close()
        layout = "{desc} {bar} {percentage:3.0f}%, {remaining} left"
        self._bar = self._tqdm(desc=name, total=total, leave=False, bar_format=layout)

    def advance(self, steps: int) -> None:
        # A stage may take more steps than it expected.
        self._bar.update(min(steps, (self._bar.total or 0) - self._bar.n))

    def note(self, message: str) -> None:
        self._tqdm.write(f"  {message}", file=sys.stderr)

    def close(self) -> None:
        self._bar.close()


def chosen(progress: Any) -> Progress:
    if isinstance(progress, Progress):
        return progress
    if not isinstance(progress, bool):
        raise TypeError("progress is True, False or a ldede_patch.Progress")
    if not progress:
        return Progress()
    return Bars() if sys.stderr.isatty() or "ipykernel" in sys.modules else Lines()
