#!/usr/bin/env python3
"""Write a corpus ten times the size of chats.jsonl, to time a plan with. No model was trained on what it adds.

The added patients pair the known ones' given and family names anew, so some share a name's half with a requester.
"""

import argparse
import json
from pathlib import Path

import make_data


def recombined(names: str) -> str:
    known = [entry.split() for entry in names.split(",")]
    pairs = {f"{first} {last} {sex}" for first, _, sex in known for _, last, _ in known}
    return ",".join(sorted(pairs - set(names.split(","))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    lines = (make_data.HERE / "chats.jsonl").read_text(encoding="utf-8").splitlines()
    # With the seed of chats.jsonl, the added patients would get the known ones' numbers.
    make_data.R.seed(70)
    people = make_data.make_people({lang: recombined(names) for lang, names in make_data.NAMES.items()})
    make_data.R.shuffle(people)
    lines += [json.dumps(chat, ensure_ascii=False) for chat in make_data.conversations(people)[: 9 * len(lines)]]
    make_data.R.shuffle(lines)
    args.out.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
