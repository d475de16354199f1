"""Suppresses memorised personal data in language models, without retraining.

Each function runs the command of its name in this process, and takes that command's options as keywords. A leak is a
result whose `passed` is false. What the command would refuse is an `Error`.
"""

from ._commands import apply, audit, cards, compare, init, override, plan, rollback, scan, sign, status, widen
from ._errors import CheckpointError, Error, InputError, IoError, PatchWarning, UntrustedError
from ._native import VERSION
from ._progress import Progress
from ._results import (
    Audit,
    CardResult,
    Cards,
    Comparison,
    Exchange,
    Plan,
    Receipt,
    Result,
    Scan,
    Signed,
    Status,
    Verdict,
)

__version__ = VERSION
__all__ = [
    "Audit",
    "CardResult",
    "Cards",
    "CheckpointError",
    "Comparison",
    "Error",
    "Exchange",
    "InputError",
    "IoError",
    "PatchWarning",
    "Plan",
    "Progress",
    "Receipt",
    "Result",
    "Scan",
    "Signed",
    "Status",
    "UntrustedError",
    "Verdict",
    "apply",
    "audit",
    "cards",
    "compare",
    "init",
    "override",
    "plan",
    "rollback",
    "scan",
    "sign",
    "status",
    "widen",
]
