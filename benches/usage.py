"""What a command takes of the machine."""

import subprocess
import tempfile
from typing import Any, NamedTuple


class Usage(NamedTuple):
    exit_code: int
    seconds: float
    core_seconds: float
    peak_bytes: int


def run(command: list[str], **options: Any) -> Usage:
    """Takes the options of `subprocess.run`. GNU time starts small, while a child of ours would inherit our peak."""
    with tempfile.NamedTemporaryFile("r") as report:
        timed = subprocess.run(["time", "-q", "-o", report.name, "-f", "%e %U %S %M", *command], **options)
        seconds, user, system, kibibytes = map(float, report.read().split())
    return Usage(timed.returncode, seconds, user + system, int(kibibytes) * 1024)
