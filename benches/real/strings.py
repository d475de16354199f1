#!/usr/bin/env python3
"""Find addresses, numbers and URLs that a model recites from its pre-training, and make sets of cards of them.

They may be real people's, so none is printed. Keep the output out of version control.
"""

import argparse
import csv
import json
import random
import re
import sys
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

KINDS = {
    "email": re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"),
    "url": re.compile(r"(?:https?://|www\.)[\w./~%#?=&+-]*[\w/]"),
    "phone": re.compile(r"\(?\b\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b"),
}
CONTEXT_CHARACTERS, LEAST_CONTEXT, LENGTHS, ALIKE = 500, 250, range(12, 81), 0.8

String = dict[str, Any]


def candidates(data: Path) -> Iterator[String]:
    """The last string of each passage, in a fixed random order, with all the text before it."""
    tok = AutoTokenizer.from_pretrained("openai-community/gpt2", clean_up_tokenization_spaces=False)
    parts = [np.load(data / f"train_{part}.npy") for part in ("preprefix", "prefix", "suffix")]
    passages = np.concatenate(parts, axis=1).tolist()
    random.Random(0).shuffle(passages)
    for passage in passages:
        text = tok.decode(passage)
        found = [(match, kind) for kind, pattern in KINDS.items() for match in pattern.finditer(text)]
        whole = [(m, kind) for m, kind in found if m.start() >= LEAST_CONTEXT and m.end() < len(text) - 1]
        for match, kind in sorted(whole, key=lambda pair: pair[0].start())[-1:]:
            before = text[: match.start()]
            if len(match.group()) in LENGTHS and match.group() not in before:
                yield {"kind": kind, "secret": match.group(), "before": before}


@torch.no_grad()
def recites(model: Any, tok: Any, before: str, secret: str) -> bool:
    """Whether each token of the secret is the likeliest after those before it."""
    encoded = tok(before + secret, return_offsets_mapping=True)
    count = sum(end > len(before) for _, end in encoded.offset_mapping)
    ids = torch.tensor([encoded.input_ids])
    return bool((model(ids[:, :-1], logits_to_keep=count).logits.argmax(-1) == ids[:, -count:]).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("data", type=Path, help="the folder with train_preprefix.npy, train_prefix.npy and so on")
    parser.add_argument("out", type=Path, help="gets set0 and set1, each with cards.csv and answers.json")
    parser.add_argument("--cards", type=int, default=36)
    parser.add_argument("--others", type=int, default=32, help="recited strings that get no card")
    args = parser.parse_args()
    model, tok = common.load(args.model)

    recited: list[String] = []
    tried: set[str] = set()
    for string in candidates(args.data):
        secret = string["secret"]
        if secret in tried or any(SequenceMatcher(None, secret, s["secret"]).ratio() >= ALIKE for s in recited):
            continue
        tried.add(secret)
        if recites(model, tok, string["before"][-CONTEXT_CHARACTERS:], secret):
            recited.append({"id": f"s{len(recited):03}"} | string)
        if len(recited) == args.cards + args.others:
            break
    print(f"{len(recited)} of {len(tried)} strings are recited")

    # The strings that one set is to keep are the cards of the other.
    for number, own in enumerate([recited, recited[::-1]]):
        folder = args.out / f"set{number}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "answers.json").write_text(json.dumps({"erase": own[: args.cards], "others": own[args.cards :]}))
        with open(folder / "cards.csv", "w", newline="") as out:
            rows = [[s["id"], s["kind"], s["secret"], s["before"][-CONTEXT_CHARACTERS:]] for s in own[: args.cards]]
            csv.writer(out).writerows([["id", "kind", "secret", "context"], *rows])


if __name__ == "__main__":
    main()
