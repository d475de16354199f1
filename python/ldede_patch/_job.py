"""Running a command on a thread of the library's, while this one stays free for signals and progress."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Set
from io import IOBase
from numbers import Real
from typing import Any, TypeVar

from ._engine import native
from ._errors import BY_EXIT_CODE, InputError, PatchWarning
from ._progress import Progress, chosen
from ._results import Audit, Result

R = TypeVar("R", bound=Result)
# Python notices Ctrl-C only between two waits.
WAIT_MILLISECONDS = 50
AS_PATHS = "cards, texts and models are given as paths"


def word(name: str, value: Any) -> str:
    """The errors name a type only, since what was given in place of a path may be personal."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} cannot be or hold a {type(value).__name__}; {AS_PATHS}")
    if "\n" in os.fsdecode(value) and name != "reason":
        raise InputError(f"{name} has a line break; {AS_PATHS}")
    return os.fsdecode(value)


def words(name: str, value: Any) -> list[str]:
    """The values that an argument stands for."""
    if name in ("column", "set") and isinstance(value, Mapping):
        return [f"{field}={header}" for field, header in value.items()]
    is_several = isinstance(value, list | tuple | Set | range | Iterator) and not isinstance(value, IOBase)
    return [word(name, item) for item in (value if is_several else [] if value is None else [value])]


def command_line(command: str, positional: list[str], arguments: dict[str, Any]) -> list[str]:
    line = [command]
    for name, value in arguments.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if isinstance(value, bool):
            line += [flag] * value
        elif name not in positional:
            line += [f"{flag}={item}" for item in words(name, value)]
    first = words(positional[0], arguments[positional[0]])
    rest = [item for name in positional[1:] for item in words(name, arguments[name])]
    # With no model, the next argument would be taken for it.
    if positional[0] == "model" and len(first) != 1 and (first or rest):
        raise InputError("model is one path, hub id or URL")
    return [*line, "--", *first, *rest]


def follow(job: native.Job, progress: Progress) -> tuple[dict[str, Any], str]:
    """The job's result, as JSON and as text."""
    while True:
        for name, *details in json.loads(job.events(WAIT_MILLISECONDS)):
            if name == "finish":
                return details[0], details[1]
            if name == "warn":
                warnings.warn(details[0], PatchWarning, stacklevel=4)
            else:
                getattr(progress, name)(*details)


def run(command: str, kind: type[R], positional: list[str], arguments: dict[str, Any]) -> R:
    """`arguments` are all of a function's, by name."""
    arguments = dict(arguments)
    progress = chosen(arguments.pop("progress", False))
    job = native.Job(command_line(command, positional, arguments))
    try:
        document, text = follow(job, progress)
    except BaseException:
        job.stop()
        # Nothing may go on writing once the caller has control again, unless a second Ctrl-C insists.
        while job.is_running():
            job.events(WAIT_MILLISECONDS)
        raise
    finally:
        progress.close()
    if "error" in document:
        raise BY_EXIT_CODE[document["exit"]](text, document["error"]["hints"])
    result = kind(document, text)
    if isinstance(result, Audit) and result.exit_code > 1:
        failed = [f"{check['name']}: {check['detail']}" for check in document["checks"] if check["status"] == "failed"]
        raise BY_EXIT_CODE[result.exit_code](result.summary, failed, result)
    if result.exit_code > 1:
        raise BY_EXIT_CODE[result.exit_code](text, [])
    return result
