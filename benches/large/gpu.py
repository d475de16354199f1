#!/usr/bin/env python3
"""The device tests, the engine's passes beside PyTorch's, and a whole plan on a generated model, as one table.

It runs from what bundle.sh packed, and needs no network, no Rust and no Python package. PyTorch and transformers are
used if they are there. A step that fails or runs out of time is a row of the table, and the others still run.
"""

import argparse
import importlib.util
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from generate import ROOT, SHAPES

HERE = Path(__file__).resolve().parent
# The most of the whole time that each step before the plan may take.
SHARES = {"tests": 0.15, "generating": 0.15, "passes": 0.15, "peer": 0.15}
# A wired token follows the one before it in any text, so no edit can spare the model's samples as it could a trained model's.
MAX_KL = "0.5"
Row = tuple[str, str, str, str]
# Each line of output, with the seconds since the start.
Lines = list[tuple[float, str]]


class Failed(Exception):
    pass


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work, self.deadline = args, work, time.monotonic() + args.seconds
        self.rows: list[Row] = []
        # A machine that has PyTorch and no toolkit has cuBLAS among PyTorch's packages.
        wheels = [str(folder) for site in sys.path for folder in Path(site).glob("nvidia/*/lib")]
        libraries = [*filter(None, [os.environ.get("LD_LIBRARY_PATH")]), "/usr/local/cuda/lib64", *wheels]
        own = {"LDEDE_PATCH_DEVICE": args.device, "LDEDE_PATCH_CACHE": str(work / "cache"), "HF_HUB_OFFLINE": "1"}
        self.environment = {**os.environ, **own}
        self.ours = {**self.environment, "LD_LIBRARY_PATH": ":".join(libraries)}

    def run(self, step: str, words: list[Any], given: str = "", on_line: Callable[[str], None] | None = None) -> Lines:
        """Runs a program from the bundle's root, within the step's time."""
        started, lines = time.monotonic(), []
        allowed = min(self.deadline - started, SHARES.get(step, 1) * self.args.seconds)
        environment, pipe = self.environment if words[0] == sys.executable else self.ours, subprocess.PIPE
        with tempfile.TemporaryFile("w+") as stdin:
            stdin.write(given)
            stdin.seek(0)
            process = subprocess.Popen(
                words, cwd=ROOT, env=environment, stdin=stdin, stdout=pipe, stderr=subprocess.STDOUT, text=True
            )
        timer = threading.Timer(allowed, process.kill)
        timer.start()
        for line in process.stdout or []:
            lines.append((time.monotonic() - started, line.rstrip()))
            print(f"{step} {lines[-1][0]:5.1f} s  {lines[-1][1][:200]}", file=sys.stderr, flush=True)
            if on_line:
                on_line(line.rstrip())
        timer.cancel()
        # A plan that did not pass was timed all the same.
        if process.wait() not in ((0, 1) if step == "plan" else (0,)):
            late = time.monotonic() - started >= allowed
            last = next((line for _, line in reversed(lines) if line.startswith(("error", "test result"))), "")
            raise Failed(f"out of time after {allowed:.0f} s" if late else f"exit {process.returncode} {last[:160]}")
        return lines

    def attempt(self, name: str, step: Callable[[], str]) -> bool:
        started = time.monotonic()
        try:
            result, worked = step(), True
        except (Failed, OSError) as error:
            result, worked = f"**failed**: {error}", False
        self.rows.append((name, f"{time.monotonic() - started:.0f} s", "", result))
        return worked

    def tests(self) -> str:
        text = "\n".join(
            line for _, line in self.run("tests", [self.args.bin / "tests", "transformer::", "--show-output"])
        )
        if f", {self.args.device}" not in text:
            raise Failed(f"none ran on {self.args.device}")
        return re.findall(r"\d+ passed", text)[-1]

    def generating(self) -> str:
        options = ["--shape", self.args.shape, "--cards", str(self.args.cards)]
        self.run("generating", [sys.executable, HERE / "generate.py", self.work, *options])
        return f"{sum(file.stat().st_size for file in (self.work / 'model').iterdir()) / 1e9:.2f} GB"

    def passes(self) -> str:
        """Each task is done twice, and the second is timed."""
        rng, vocabulary = random.Random(0), SHAPES[self.args.shape][-1]

        def rows(count: int, length: int, then: int) -> list[Any]:
            return [[[rng.randrange(2, vocabulary) for _ in range(length)], then] for _ in range(count)]

        tasks = {
            "greedy, 256 prompts of 48 tokens and 16 more": {"generate": {"prompts": rows(256, 48, 16), "beams": 1}},
            "five beams, 48 such prompts": {"generate": {"prompts": rows(48, 48, 16), "beams": 5}},
            "forward and backward, 16 × 128 tokens": {"pass": rows(16, 129, 1)},
        }
        given, model = "".join(2 * (json.dumps(task) + "\n") for task in tasks.values()), self.work / "model"

        def timed(step: str, words: list[Any]) -> list[Any]:
            return [json.loads(line) for _, line in self.run(step, words, given) if re.match(r"\[\d+\.\d+, \[", line)][
                1::2
            ]

        ours, theirs, note = (
            timed("passes", [self.args.bin / "speed", model]),
            [],
            "PyTorch or transformers is not here",
        )
        if all(importlib.util.find_spec(package) for package in ("torch", "transformers")):
            try:
                theirs, note = timed("peer", [sys.executable, HERE / "peer.py", model]), ""
            except Failed as error:
                note = f"PyTorch failed: {error}"
        for number, (name, (here, (result, operations))) in enumerate(zip(tasks, ours, strict=True)):
            there, words = "", f"{operations / here / 1e12:.3g} TFLOP/s"
            if theirs:
                seconds, (peers, _) = theirs[number]
                there, words = (
                    f"{seconds:.2f} s",
                    f"{words}, {seconds / here:.2f} times as fast, {agreement(result, peers)}",
                )
            self.rows.append((name, f"{here:.2f} s", there, words))
        return note

    def plan(self) -> str:
        starts, notes = [("Loading the model", time.monotonic())], []

        def on_line(line: str) -> None:
            notes.extend(
                re.findall(r"about [^,]+(?= if its checks)|^\d+ of \d+ suppressed|^KL [\d.]+|did not pass", line)
            )
            if re.fullmatch(r"[A-Z][a-z]+ing\b[^.]*", line):
                starts.append((line, time.monotonic()))

        files = [self.work / "model", self.work / "cards.csv", "--retain", self.work / "retain.txt", "--max-kl", MAX_KL]
        try:
            self.run(
                "plan", [self.args.bin / "ldede-patch", "plan", *files, "-o", self.work / "patch.yaml"], "", on_line
            )
        finally:
            stages: defaultdict[str, float] = defaultdict(float)
            for (stage, start), (_, end) in pairwise([*starts, ("", time.monotonic())]):
                stages[stage.lower().partition(", round")[0]] += end - start
            self.rows += [(f"plan: {stage}", f"{seconds:.1f} s", "", "") for stage, seconds in stages.items()]
        return "expected " + "; ".join(notes)

    def changing(self) -> str:
        for command, flags in ("apply", ["--allow-failed"]), ("rollback", []):
            files = [self.work / "model", self.work / "patch.yaml"]
            self.run(command, [self.args.bin / "ldede-patch", command, *files, *flags])
        return ""


def agreement(ours: list[Any], theirs: list[Any]) -> str:
    """Random layers leave many tokens nearly tied, so rounding alone parts some continuations."""
    if isinstance(ours[0], float):
        return f"loss and gradient within {max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)):.1%}"
    return f"{sum(a[0][0] == b[0] for a, b in zip(ours, theirs, strict=True)) / len(ours):.0%} begin alike"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--cards", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=450, help="the most that all may take")
    parser.add_argument("--bin", type=Path, default=ROOT / "bin", help="the folder of the three programs")
    parser.add_argument("--scratch", type=Path, help="a folder with 25 GB free [default: the system's]")
    args = parser.parse_args()
    args.bin = args.bin.resolve()
    with tempfile.TemporaryDirectory(dir=args.scratch) as work:
        bench = Bench(args, Path(work).resolve())
        worked = [bench.attempt("device tests", bench.tests), bench.attempt("generating the model", bench.generating)]
        if worked[-1]:
            worked.append(bench.attempt("all passes, with loading", bench.passes))
            worked.append(bench.attempt(f"whole plan, {args.cards} cards", bench.plan))
        if (bench.work / "patch.yaml").exists():
            worked.append(bench.attempt("apply and rollback", bench.changing))
    print(f"| {args.shape} on {args.device} | here | PyTorch | result |\n|---|---|---|---|")
    for row in bench.rows:
        print("| " + " | ".join(row) + " |")
    return 0 if all(worked) else 1


if __name__ == "__main__":
    sys.exit(main())
