#!/usr/bin/env python3
"""Repeat the experiments of the LDEDE and PAE papers on planted models. Prints Markdown, and draws WORK/papers.png.

A second run in the same folder takes up the results of the first.
"""

import argparse
import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "leaky"))

import report  # noqa: E402
import samples  # noqa: E402
from lab import Lab  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the models, the patches and the results")
    parser.add_argument("--binary", default="ldede-patch", help="the command to run")
    parser.add_argument("--retain", type=Path, help="30,000 tokens of text, a paragraph a line (default: samples)")
    parser.add_argument("--only", nargs="+", choices=report.SECTIONS, default=list(report.SECTIONS))
    args = parser.parse_args()
    binary = shutil.which(args.binary) or parser.error(
        f"cannot run {args.binary}: install it, or name it with --binary"
    )
    lab = Lab(args.work.resolve(), str(Path(binary).resolve()), [])
    lab.text = lab.once("text", lambda: [*samples.retain(args.retain, samples.BASE)])
    if not args.retain:
        lab.text += lab.once("more-text", lambda: samples.sample(samples.BASE, count=128, tokens=96, seed=3))
    for name in args.only:
        report.SECTIONS[name](lab)


if __name__ == "__main__":
    main()
