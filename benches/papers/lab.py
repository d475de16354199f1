"""The planted models, the runs of ldede-patch on them, and the results that have been found so far."""

import csv
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import planting
import torch
from planting import Person
from transformers import AutoModelForCausalLM, AutoTokenizer

MAIN = "EleutherAI/pythia-70m"
KINDS = ["phone", "email", "name"]
# People of each kind: two for each number of repeats. PAE's experiments get twice as many addresses.
CARDS = 12


@dataclass
class Lab:
    work: Path
    binary: str
    text: list[str]

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """A result, from `results/` if it is there, so that a run goes on where another stopped."""
        path = self.work / "results" / f"{name}.json"
        if not path.exists():
            print("finding", name, file=sys.stderr, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def folder(self, base: str) -> Path:
        return self.work / base.rpartition("/")[2]

    def planted(self, base: str, counts: dict[str, int]) -> list[Person]:
        """People, by the `counts` of each kind. Their contexts, the replayed text and the plans' text are a third each."""

        def compute() -> list[Person]:
            contexts, replay, retain = (self.text[part::3] for part in range(3))
            everyone = planting.people(counts, contexts, AutoTokenizer.from_pretrained(base))
            planting.plant(base, everyone, replay, self.folder(base) / "model")
            (self.folder(base) / "retain.txt").write_text("\n".join(retain) + "\n")
            return everyone

        return list(self.once(f"{self.folder(base).name}-people", compute))

    def main(self, kind: str) -> list[Person]:
        everyone = self.planted(MAIN, {"phone": CARDS, "email": 2 * CARDS, "name": CARDS})
        return [person for person in everyone if person["kind"] == kind]

    def cards(self, base: str, name: str, people: list[Person]) -> str:
        with open(self.folder(base) / f"{name}.csv", "w", newline="") as out:
            writer = csv.DictWriter(out, ["id", "subject", "kind", "secret", "context"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(people)
        return f"{name}.csv"

    def call(self, base: str, line: str, timed_from: str = "") -> dict[str, Any]:
        """A command's JSON, with the processor's `seconds` from the stage `timed_from` on."""
        command, output, before = [self.binary, *line.split(), "--json"], self.folder(base) / f"{os.getpid()}.json", 0.0
        with (
            output.open("w") as out,
            subprocess.Popen(command, cwd=output.parent, stdout=out, stderr=subprocess.PIPE, text=True) as process,
        ):
            for said in process.stderr or []:
                if said.strip() == timed_from:
                    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                    before = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            usage = os.wait4(process.pid, 0)[2]
        document: dict[str, Any] = json.loads(output.read_text())
        output.unlink()
        # A plan that still leaks exits with 1, and writes its patch.
        if document["exit"] > 1:
            sys.exit(f"{line}: {document['error']['message']}")
        return document | {"seconds": usage.ru_utime + usage.ru_stime - before}

    def load(self, patch: str | None) -> tuple[Any, Any]:
        """The main model in transformers, with a patch or without."""
        if patch:
            self.call(MAIN, f"apply model {patch}.yaml --out {patch} --force --allow-failed")
        folder = self.folder(MAIN) / (patch or "model")
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)
        return model, AutoTokenizer.from_pretrained(folder)
