#!/usr/bin/env python3
"""Time a whole job, step by step, through the command and through Python. Each step is a new process with empty caches."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
import usage

Options = dict[str, str | bool]


def cell(words: list[str], folder: Path) -> str:
    """Core-seconds and peak memory. A finding is timed like a pass."""
    environment = os.environ | {"LDEDE_PATCH_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        used = usage.run(words, cwd=folder, env=environment, stdout=log, stderr=log)
    if used.exit_code not in (0, 1):
        sys.exit((folder / "log").read_text())
    return f"{used.core_seconds:.2f} s, {used.peak_bytes / 1e6:.0f} MB"


def as_command(binary: str, name: str, operands: list[str], options: Options) -> list[str]:
    flags = [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()]
    return [binary, name, *operands, *flags]


def as_python(name: str, operands: list[str], options: Options) -> list[str]:
    # An exception would exit with 1, as a finding does.
    call = f"try: ldede_patch.{name}(*{operands}, **{options})\nexcept Exception as error: print(error); exit(2)"
    return [sys.executable, "-c", f"import ldede_patch\n{call}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "requests", "corpus":
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("--binary", default="ldede-patch", help="the command to run")
    parser.add_argument("--brief", action="store_true", help="scan with --fast, and only rehearse the plan")
    parser.add_argument("--proposed", action="store_true", help="take the proposed cards, for a sheet of names")
    args = parser.parse_args()
    fast, rehearse = ({flag: True} if args.brief else {} for flag in ("fast", "rehearse"))
    cards = {"output": "asked.yaml", "review": "cards.yaml"} if args.proposed else {"output": "cards.yaml"}
    steps: list[tuple[str, list[str], Options]] = [
        ("cards", [args.requests], {"corpus": args.corpus, **cards}),
        ("scan", [args.model, "cards.yaml"], {"corpus": args.corpus, **fast}),
        ("plan", [args.model, "cards.yaml"], {"corpus": args.corpus, **rehearse}),
        ("compare", [args.model], {"patch": "patch.yaml"}),
        ("apply", [args.model, "patch.yaml"], {"out": "served", "allow_failed": True}),
        ("audit", ["served"], {"output": "report.html"}),
    ]
    print("| | the command | Python |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for step in steps:
            ours, python = cell(as_command(args.binary, *step), Path(first)), cell(as_python(*step), Path(second))
            print(f"| `{step[0]}` | {ours} | {python} |", flush=True)


if __name__ == "__main__":
    main()
