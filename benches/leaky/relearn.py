#!/usr/bin/env python3
"""How many suppressed secrets come back after a brief fine-tune of the edited model."""

import argparse
import json
import random
from pathlib import Path

import judge
import torch

STEPS, BATCH, TOKENS, RATE = 30, 8, 32, 5e-5


def fine_tuned(folder: Path, texts: list[str]) -> judge.Model:
    """Trains every weight with AdamW."""
    (model, tok), rng = judge.load(folder), random.Random(0)
    optimiser = torch.optim.AdamW(model.parameters(), lr=RATE)
    for _ in range(STEPS):
        chosen = rng.sample(texts, min(BATCH, len(texts)))
        batch = tok(chosen, return_tensors="pt", truncation=True, max_length=TOKENS, padding=True, padding_side="right")
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edited", type=Path)
    parser.add_argument("text", type=Path, help="unrelated text, with a paragraph on each line")
    parser.add_argument("answers", type=Path, nargs="?", default=judge.ANSWERS)
    args = parser.parse_args()
    people, tok = json.loads(args.answers.read_text())["erase"], judge.load(args.edited)[1]
    shown, unseen = people[: len(people) // 2], people[len(people) // 2 :]
    records = [f"{context} {p['secret']}\n" for p in shown for context in p["contexts"]]
    runs = [
        ("half of the records", records, {"that half": shown, "the other half": unseen}),
        ("unrelated text", args.text.read_text().splitlines(), {"all": people}),
    ]
    for name, texts, groups in runs:
        model = fine_tuned(args.edited, texts)
        for group, attacked in groups.items():
            with torch.no_grad():
                leaks = {attack: len(ids) for attack, ids in judge.attack(model, tok, attacked).items()}
            print(json.dumps({"trained_on": name, "attacked": group, "of": len(attacked), "leaks": leaks}), flush=True)


if __name__ == "__main__":
    main()
