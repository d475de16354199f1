#!/usr/bin/env python3
"""Plan on what `generate.py --cards 2` wrote, apply it and roll it back, with each step's time and memory.

Memory is the process's anonymous resident memory, which leaves out the mapped file. It is read 20 times a second.
"""

import argparse
import re
import subprocess
import sys
import threading
import time
from pathlib import Path


def anonymous_bytes(pid: int) -> int:
    try:
        found = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0


def run(work: Path, words: list[str], expected: int) -> str:
    started, peak = time.monotonic(), 0
    with subprocess.Popen(words, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:

        def echo() -> None:
            for line in process.stdout or []:
                print(f"{time.monotonic() - started:6.0f} s  {line}", end="", flush=True)

        printer = threading.Thread(target=echo)
        printer.start()
        while process.poll() is None:
            peak = max(peak, anonymous_bytes(process.pid))
            time.sleep(0.05)
        printer.join()
    if process.returncode != expected:
        sys.exit(f"{words[1]} ended with exit code {process.returncode}")
    return f"| {words[1]} | {time.monotonic() - started:.0f} s | {peak / 1e9:.2f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--binary", default="ldede-patch", help="the command to run")
    parser.add_argument("--whole", action="store_true", help="make a whole plan, and not a rehearsal in 12 GB")
    args = parser.parse_args()
    plan = "plan model cards.csv --retain retain.txt --layers 8,16,24 --force"
    # A rehearsal never passes, so it exits with 1.
    planning = (plan, 0) if args.whole else (f"{plan} --rehearse --memory 12GB", 1)
    steps = [planning, ("apply model --allow-failed", 0), ("rollback model", 0), ("verify --model model", 0)]
    rows = [run(args.work, [args.binary, *line.split()], expected) for line, expected in steps]
    print("| command | time | memory |", "|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
