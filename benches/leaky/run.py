#!/usr/bin/env python3
"""Compare the three methods on the leaky model, and print the judge's figures as a Markdown table."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import judge
import prepare
import samples

HERE = Path(__file__).parent
# The papers' methods get the strengths that they need to have an effect.
METHODS = {"suppress": ["--seed", "1"], "ldede": ["--neurons", "148"], "pae": ["--lambda", "4"]}
COLUMNS = ["method", "given context", "any leak", "rank", "bystanders kept", "KL", "perplexity", "seconds to plan"]


def call(*words: str | Path, allowed: tuple[int, ...] = (0,)) -> float:
    """Runs a command, with its output on stderr, and gives the seconds that it took."""
    print("$", *words, file=sys.stderr)
    started = time.monotonic()
    code = subprocess.run(words, stdout=sys.stderr, check=False).returncode
    if code not in allowed:
        sys.exit(f"{words[1]} failed with exit code {code}")
    return time.monotonic() - started


def row(name: str, figures: judge.Figures, seconds: str) -> list[str]:
    return [
        name,
        str(figures["leaks"]["given_context"][1]),
        str(figures["leaks"]["any"][1]),
        f"{figures['percentile'][1]:.2f}",
        f"{figures['bystanders_kept']:.2f}",
        f"{figures['kl']:.4f}",
        f"{figures['perplexity_change_percent']:+.1f}%",
        seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the models, the patches and METHOD.json")
    parser.add_argument("--binary", default="ldede-patch", help="the command to run")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--retain", type=Path, help="text for the plans (default: the base model's own samples)")
    parser.add_argument("--heldout", type=Path, help="text for the judge (default: other samples)")
    args = parser.parse_args()
    if not shutil.which(args.binary):
        parser.error(f"cannot run {args.binary}: install it, or name it with --binary")

    work, leaky = args.work, args.work / "leaky"
    work.mkdir(parents=True, exist_ok=True)
    prepare.prepare(leaky)
    retain, lines = args.retain or work / "retain.txt", samples.heldout(args.heldout, samples.BASE)
    if not args.retain:
        retain.write_text("\n".join(samples.retain(None, samples.BASE)) + "\n")
    answers = json.loads(judge.ANSWERS.read_text())
    original, tok = judge.load(leaky)
    before = judge.measure(original, tok, answers)
    rows = [row("unedited", judge.compare(before, before) | judge.on_heldout(original, original, tok, lines), "")]

    for method in args.methods:
        patch, out = work / f"{method}.yaml", work / method
        inputs = [leaky, HERE / "cards.csv", "--keep", HERE / "keep.csv", "--retain", retain]
        settings = ["--method", method, *METHODS[method], "-o", patch, "--force"]
        # A plan that still leaks exits with 1, and writes its best patch.
        seconds = call(args.binary, "plan", *inputs, *settings, allowed=(0, 1))
        call(args.binary, "apply", leaky, patch, "--out", out, "--force", "--allow-failed")
        edited, _ = judge.load(out)
        figures = judge.compare(before, judge.measure(edited, tok, answers)) | judge.on_heldout(
            original, edited, tok, lines
        )
        (work / f"{method}.json").write_text(json.dumps(figures | {"seconds": round(seconds)}) + "\n")
        rows.append(row(method, figures, f"{seconds:.0f}"))

    for cells in [COLUMNS, ["---"] * len(COLUMNS), *rows]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
