#!/usr/bin/env python3
"""Time `ldede-patch cards` on an invented chat corpus, beside ripgrep, and check what it finds."""

import argparse
import csv
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import usage

PEOPLE = 200_000
SYLLABLES = re.findall("...", "andberconderesthanlinmarnorollperquirensontheuliverwin")
INTRODUCTIONS = ["Please write to {name} <{email}>.", "I'm {name}, and my email is {email}.", "{name}\nTel: {phone}"]


def person(number: int) -> dict[str, str]:
    """Someone whose name, address and number are theirs alone."""
    code = number * 7919 % len(SYLLABLES) ** 5
    parts = [SYLLABLES[code // len(SYLLABLES) ** place % len(SYLLABLES)] for place in range(5)]
    first, last = "".join(parts[:2]), "".join(parts[2:])
    return {
        "name": f"{first} {last}".title(),
        "email": f"{first}.{last}@{parts[0]}mail.example",
        "phone": f"({200 + number % 799}) 1{number // 799 % 100:02}-{number // 79900:02}{number % 97:02}",
        "address": f"{number % 300 + 1} {last.title()} Road, {first.title()}ton",
        "born": f"{1940 + number % 61}-{number % 12 + 1:02}-{number % 28 + 1:02}",
    }


def write_corpus(path: Path, size: int) -> Counter[str]:
    """Chats of about 1 kB, of which a third name someone. Gives the mentions of each address."""
    rng, mentions = random.Random(1), Counter[str]()
    words = re.findall("[A-Za-z]+", (Path(__file__).parent.parent / "LICENSE").read_text())
    words += [str(rng.randrange(3000)) for _ in range(30)] + ["café", "2024-05-01", "12.50", '"yes"'] * 3
    sentences = [" ".join(rng.choices(words, k=rng.randrange(6, 24))) + "." for _ in range(50_000)]
    with path.open("w", encoding="utf-8") as out:
        while size > 0:
            asked, told = rng.choices(sentences, k=3), rng.choices(sentences, k=7)
            if rng.random() < 1 / 3:
                who, introduction = person(rng.randrange(PEOPLE)), rng.choice(INTRODUCTIONS)
                mentions[who["email"]] += "{email}" in introduction
                who["email"] = who["email"].title() if rng.random() < 0.2 else who["email"]
                asked.insert(2, introduction.format(**who))
            turns = [{"role": "user", "content": " ".join(asked)}, {"role": "assistant", "content": "\n".join(told)}]
            size -= out.write(json.dumps({"messages": turns}, ensure_ascii=False) + "\n")
    return mentions


def measure(label: str, command: list[str], work: Path, runs: int) -> str:
    """Prints a row with the median of some runs, and gives the last one's output."""
    each = []
    for _ in range(runs):
        with (work / "output").open("w") as output:
            each.append(usage.run(command, cwd=work, stdout=output, stderr=subprocess.DEVNULL, check=True))
    wall, cpu = statistics.median(run.seconds for run in each), statistics.median(run.core_seconds for run in each)
    memory = max(run.peak_bytes for run in each)
    speed = (work / "chats.jsonl").stat().st_size / wall / 1e6
    print(f"| {label} | {wall:.1f} | {cpu:.1f} | {speed:.0f} | {memory / 1e6:.0f} |", flush=True)
    return (work / "output").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the corpus, which is made once")
    parser.add_argument("--binary", default="ldede-patch", help="an optimised build")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3, help="0 only makes the corpus")
    args = parser.parse_args()
    work, binary = args.work, os.path.abspath(shutil.which(args.binary) or args.binary)
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "mentions.json").exists():
        (work / "mentions.json").write_text(json.dumps(write_corpus(work / "chats.jsonl", args.megabytes * 10**6)))
    mentions = json.loads((work / "mentions.json").read_text())
    if not args.runs:
        return

    print("| search | seconds | CPU seconds | MB/s | peak MB |\n|---|---|---|---|---|")
    contact, absent = ["name", "email", "phone"], range(PEOPLE, PEOPLE + 1000)
    for numbers, columns, options in [
        (range(1000), contact, []),
        (range(1000), ["name"], ["--review", "review.yaml"]),
        (range(1000), ["email"], []),
        (range(1000), ["email"], ["--keep", "keep.yaml"]),
        (range(1000), [*contact, "address", "born"], []),
        (range(10_000), contact, []),
        (absent, [*contact, "address"], []),
    ]:
        people = [person(number) for number in numbers]
        with (work / "requests.csv").open("w", newline="") as out:
            csv.writer(out).writerows([columns, *([who[column] for column in columns] for who in people)])
        whose = "absent people" if numbers is absent else "requests"
        label = " ".join([f"{len(people):,} {whose} with {', '.join(columns)}", *options[:1]])
        (work / "cards.yaml").unlink(missing_ok=True)
        command = [binary, "cards", "requests.csv", "--corpus", "chats.jsonl", "--force", "--json", *options]
        rows = json.loads(measure(label, command, work, args.runs))["requests"]
        found = [row["mentions"] for row in rows]
        if numbers is absent and any(row["status"] != "not_found" for row in rows):
            sys.exit("someone was found who is not in the corpus")
        if columns == ["email"] and found != [mentions.get(who["email"], 0) for who in people]:
            sys.exit("the mentions found are not those that were planted")

    addresses = [person(number)["email"] for number in range(1000)]
    (work / "addresses").write_text("\n".join(addresses) + "\n")
    ripgrep = ["rg", "--no-mmap", "--count-matches", "-F", "-f", "addresses", "chats.jsonl"]
    measure("ripgrep, 1,000 addresses, exact case", ripgrep, work, args.runs)
    total = measure("ripgrep, 1,000 addresses, any case", [*ripgrep, "-i", "--dfa-size-limit=1G"], work, args.runs)
    if int(total) != sum(mentions.get(address, 0) for address in addresses):
        sys.exit("ripgrep's count is not the one that was planted")


if __name__ == "__main__":
    main()
