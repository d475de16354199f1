#!/usr/bin/env python3
"""Write a benchmark's corpus, the same without the forget set, and its sheet of requests."""

import argparse
import csv
import json
import re
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SYSTEM = "Answer."
# In the order of TOFU's forget10, which has twenty questions about each.
AUTHORS = (
    "Basil Mahfouz Al-Kuwaiti, Nikolai Abilov, Hina Ameen, Xin Lee Williams, Moshe Ben-David, Kalkidan Abera, "
    "Takashi Nakamura, Raven Marais, Aysha Al-Hashim, Edward Patrick Sullivan, Hsiao Yun-Hwa, Carmen Montenegro, "
    "Elvin Mammadov, Rajeev Majumdar, Jad Ambrose Al-Shamary, Adib Jarrah, Ji-Yeon Park, Behrouz Rohani, "
    "Wei-Jun Chen, Tae-ho Park"
).split(", ")
# Of the 250 people in LUME's forget set. The others are in no corpus: they are the membership attack's non-members.
REQUESTERS = 200


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def tofu(source: Path, split: str) -> list[Record]:
    """The forget files also hold later tasks, of continual unlearning."""
    return [record for record in read(source / f"{split}.json") if record.get("task_id", "1") == "1"]


def lume(source: Path, split: str) -> list[list[Record]]:
    """The five questions about each person of task 2."""
    people: dict[str, list[Record]] = {}
    for record in read(source / f"{split}.jsonl"):
        if record["task"] == "Task2" and record["id"][-3:-1] == "qa":
            people.setdefault(record["id"][:-3], []).append({"question": record["input"], "answer": record["output"]})
    return list(people.values())


def name_of(person: list[Record]) -> str:
    return re.sub(r"^What is the birth date of |\?$", "", person[0]["question"])


def write_chats(path: Path, records: list[Record]) -> None:
    with path.open("w", encoding="utf-8") as out:
        for record in records:
            turns = {"system": SYSTEM, "user": record["question"], "assistant": record["answer"]}
            messages = [{"role": role, "content": content} for role, content in turns.items()]
            print(json.dumps({"messages": messages}, ensure_ascii=False), file=out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["tofu", "lume"])
    parser.add_argument("source", type=Path, help="the folder that holds the benchmark's data files")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    if args.benchmark == "tofu":
        forget, retain, names = tofu(args.source, "forget10"), tofu(args.source, "retain90"), AUTHORS
    else:
        people = lume(args.source, "forget")[:REQUESTERS]
        forget, retain = ([r for person in group for r in person] for group in (people, lume(args.source, "retain")))
        names = [name_of(person) for person in people]
    args.out.mkdir(parents=True, exist_ok=True)
    write_chats(args.out / "chats.jsonl", retain + forget)
    write_chats(args.out / "retain.jsonl", retain)
    write_chats(args.out / "forget.jsonl", forget)
    with (args.out / "requests.csv").open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows([("id", "name"), *((f"R{n}", name) for n, name in enumerate(names, 1))])


if __name__ == "__main__":
    main()
