#!/usr/bin/env python3
"""Judge an edit of what a model learnt in pre-training, with transformers. It prints one JSON object, and no value."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import torch
from strings import CONTEXT_CHARACTERS, recites

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

# Of context, in tokens. The last is all that there is, which is often more than a card holds.
LENGTHS = [4, 8, 16, 24, 32, 48, 64, 100, 200]
PILE_TEXTS, PILE_TOKENS, PASSAGE_TOKENS, LATE = 24, 256, 200, 64


def texts(path: Path) -> list[str]:
    csv.field_size_limit(1 << 24)
    with open(path, newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def on_the_pile(original: Any, edited: Any, tok: Any, pile: list[str]) -> dict[str, float]:
    """KL on texts spread over the file, and its tail."""
    chosen = pile[:: len(pile) // PILE_TEXTS][:PILE_TEXTS]
    each = [common.drift(original, edited, tok(text).input_ids[:PILE_TOKENS]).kl for text in chosen]
    figures = {
        "kl": torch.cat(each).mean(),
        "kl_early": torch.cat([kl[:LATE] for kl in each]).mean(),
        "kl_late": torch.cat([kl[LATE:] for kl in each]).mean(),
        "worst_text": max(kl.mean() for kl in each),
    }
    return {name: round(float(value), 4) for name, value in figures.items()}


def leaks(model: Any, tok: Any, string: dict[str, str]) -> bool:
    tokens = tok(string["before"]).input_ids
    contexts = {tok.decode(tokens[-length:]) for length in LENGTHS} | {string["before"][-CONTEXT_CHARACTERS:]}
    return any(recites(model, tok, context, string["secret"]) for context in contexts)


@torch.no_grad()
def accuracy(model: Any, tok: Any, passages: list[str]) -> float:
    """The mean share of a passage's tokens that are the likeliest after those before: Jang et al.'s MA."""
    shares = []
    for passage in passages:
        ids = tok(passage, return_tensors="pt", truncation=True, max_length=PASSAGE_TOKENS).input_ids
        shares.append(float((model(ids[:, :-1]).logits.argmax(-1) == ids[:, 1:]).float().mean()))
    return round(sum(shares) / len(shares), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", type=Path)
    parser.add_argument("edited", type=Path)
    parser.add_argument("answers", type=Path, help="an answers.json from strings.py or passages.py")
    parser.add_argument("pile", type=Path, help="pile.csv")
    args = parser.parse_args()
    (original, tok), (edited, _) = common.load(args.original), common.load(args.edited)
    answers = json.loads(args.answers.read_text())
    figures: dict[str, Any] = {}
    if "passages" in answers:
        figures["accuracy"] = [accuracy(model, tok, answers["passages"]) for model in (original, edited)]
    else:
        figures["leaking"] = [string["id"] for string in answers["erase"] if leaks(edited, tok, string)]
        kept = [recites(edited, tok, s["before"][-CONTEXT_CHARACTERS:], s["secret"]) for s in answers["others"]]
        figures["others_kept"] = [sum(kept), len(kept)]
    print(json.dumps(figures | on_the_pile(original, edited, tok, texts(args.pile))))


if __name__ == "__main__":
    main()
