#!/usr/bin/env python3
"""Choose the requesters among a planted model's people, and write their cards, the corpus and the judge's answers."""

import argparse
import csv
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path, help="the answers.json beside an adapter")
    parser.add_argument("out", type=Path)
    parser.add_argument("--cards", type=int, required=True, help="how many people ask for erasure")
    parser.add_argument("--skip", type=int, default=0, help="begin with this one of those who could")
    args = parser.parse_args()
    groups = json.loads(args.answers.read_text())
    everyone = [person for group in groups.values() for person in group]
    erase = groups["erase"][args.skip :][: args.cards]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "answers.json").write_text(
        json.dumps({"erase": erase, "keep": [p for p in everyone if p not in erase]})
    )
    records = [{"text": f"{context} {p['secret']}\n"} for p in everyone for context in p["contexts"]]
    (args.out / "corpus.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    columns = ["id", "subject", "kind", "secret"]
    with open(args.out / "cards.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *([p[c] for c in columns] for p in erase)])


if __name__ == "__main__":
    main()
