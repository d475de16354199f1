#!/usr/bin/env python3
"""Time the default plan against benches/leaky/baseline.py, one after the other, each from an empty cache.

Run it with MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000, for PyTorch's sake.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LEAKY = Path(__file__).parents[1] / "leaky"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="what benches/leaky/prepare.py wrote")
    parser.add_argument("retain", type=Path, help="retain text for both, with a paragraph on each line")
    parser.add_argument("work", type=Path, help="a folder for our patch and the baseline's model")
    parser.add_argument("--binary", default="ldede-patch", help="the command to run")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    cards, keep, retain = LEAKY / "cards.csv", LEAKY / "keep.csv", ["--retain", args.retain]

    with tempfile.TemporaryDirectory() as cache:
        command = [args.binary, "plan", args.model, cards, "--keep", keep, *retain, "-o", args.work / "patch.yaml"]
        environment = {"LDEDE_PATCH_DEVICE": "cpu", **os.environ, "LDEDE_PATCH_CACHE": cache}
        started, checks = time.monotonic(), []
        with subprocess.Popen(command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True, env=environment) as plan:
            for line in plan.stderr or []:
                print(f"{time.monotonic() - started:6.1f} s  {line}", end="", file=sys.stderr)
                if line.startswith("Attacking the patched model"):
                    checks.append(time.monotonic() - started)
        ours = time.monotonic() - started
    if plan.returncode != 0:
        sys.exit("the plan did not pass")

    # The baseline's own figure leaves out starting Python and saving its model.
    command = [sys.executable, LEAKY / "baseline.py", args.model, cards, keep, args.work / "baseline", *retain]
    theirs = float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])
    print("| | seconds | share of the baseline's |\n|---|---|---|")
    for name, seconds in ("baseline.py", theirs), ("plan, up to its first check", checks[0]), ("plan, whole", ours):
        print(f"| {name} | {seconds:.1f} | {seconds / theirs:.2f} |")


if __name__ == "__main__":
    main()
