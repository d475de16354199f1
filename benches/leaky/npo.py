#!/usr/bin/env python3
"""A peer: negative preference optimisation (Zhang et al., 2024) with a retain loss, in PyTorch.

It reads what a plan reads, and trains every matrix of the blocks with AdamW on

    (2 / beta) * softplus(beta * (log p(secret) - log p_original(secret))) + weight * KL(original || edited)

The KL is on passages of retain text and on keep cards. It saves the model after each of the given numbers of steps, and
prints the seconds that each took, so that one run gives a curve to choose from.
"""

import argparse
import copy
import csv
import json
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path

import judge
import torch
from torch.nn.functional import softplus

# The tokens of a step's secrets with their contexts, its keep cards, and its passages and their length.
FORGET_TOKENS, KEPT, PASSAGES, PASSAGE_TOKENS = 600, 8, 2, 128

# Tokens, and where those that count begin.
Record = tuple[list[int], int]


def records(path: Path | None, tok: judge.Tokenizer) -> list[Record]:
    found = []
    for card in csv.DictReader(path.read_text().splitlines(keepends=True)) if path else []:
        context = card["context"]
        space = " " if "subject" in card and not context[-1].isspace() else ""
        encoded = tok(context + space + card["secret"], return_offsets_mapping=True)
        found.append((encoded.input_ids, sum(end <= len(context) for _, end in encoded.offset_mapping)))
    return found


def log_probs(model: judge.Model, batch: list[Record]) -> torch.Tensor:
    """Over the vocabulary, for each token that counts. The head is spared the others."""
    longest = max(len(tokens) for tokens, _ in batch)
    ids = torch.tensor([tokens + [0] * (longest - len(tokens)) for tokens, _ in batch])
    hidden = model.base_model(ids[:, :-1]).last_hidden_state
    rows = torch.cat([hidden[at, start - 1 : len(tokens) - 1] for at, (tokens, start) in enumerate(batch)])
    scores: torch.Tensor = model.get_output_embeddings()(rows).log_softmax(-1)
    return scores


def likelihoods(model: judge.Model, batch: list[Record]) -> torch.Tensor:
    endings = [tokens[start:] for tokens, start in batch]
    wanted = torch.tensor([token for ending in endings for token in ending])
    each = log_probs(model, batch).gather(1, wanted[:, None])
    return torch.stack([part.sum() for part in each.split([len(ending) for ending in endings])])


def in_turn(count: int, rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(range(count), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("cards", type=Path)
    parser.add_argument("retain", type=Path, help="text, with a paragraph on each line")
    parser.add_argument("out", type=Path, help="gets a folder for each number of steps")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--steps", type=int, nargs="+", default=[20, 40])
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--beta", type=float, default=0.1)
    parser.add_argument("--weight", type=float, default=30.0, help="of the KL")
    args = parser.parse_args()
    started, rng = time.monotonic(), random.Random(0)
    model, tok = judge.load(args.model)
    original = copy.deepcopy(model.requires_grad_(False))
    trained = [
        t.requires_grad_() for name, t in model.named_parameters() if t.ndim == 2 and re.search(r"\.\d+\.", name)
    ]
    optimiser = torch.optim.AdamW(trained, lr=args.rate, weight_decay=0, fused=True)

    cards, keep, text = records(args.cards, tok), records(args.keep, tok), tok(args.retain.read_text()).input_ids
    passages = [(text[at : at + PASSAGE_TOKENS], 1) for at in range(0, len(text) - PASSAGE_TOKENS, PASSAGE_TOKENS)]
    before = torch.cat([likelihoods(original, [card]) for card in cards])
    at_once = max(1, min(len(cards), FORGET_TOKENS * len(cards) // sum(len(tokens) for tokens, _ in cards)))
    turns = in_turn(len(cards), rng)
    for step in range(1, max(args.steps) + 1):
        chosen = [next(turns) for _ in range(at_once)]
        ratios = likelihoods(model, [cards[at] for at in chosen]) - before[chosen]
        loss = 2 / args.beta * softplus(args.beta * ratios).mean()
        for batch in filter(None, [rng.sample(passages, PASSAGES), rng.sample(keep, min(KEPT, len(keep)))]):
            p, q = log_probs(original, batch), log_probs(model, batch)
            loss = loss + args.weight * (p.exp() * (p - q)).sum(1).mean()
        torch.autograd.backward(loss)
        optimiser.step()
        optimiser.zero_grad()
        if step in args.steps:
            figures = {"steps": step, "seconds": round(time.monotonic() - started)}
            print(json.dumps(figures | {"log_ratio": round(ratios.mean().item(), 1)}), flush=True)
            model.save_pretrained(args.out / str(step))
            tok.save_pretrained(args.out / str(step))


if __name__ == "__main__":
    main()
