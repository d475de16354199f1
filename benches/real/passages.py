#!/usr/bin/env python3
"""Make cards of a set of passages from knowledge-unlearning. They may hold real people's data: do not commit them."""

import argparse
import csv
import json
from pathlib import Path

from judge import PASSAGE_TOKENS, texts
from transformers import AutoTokenizer

CONTEXT_TOKENS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("passages", type=Path, help="such as lm_extraction_32_0.csv")
    parser.add_argument("out", type=Path, help="gets cards.csv and answers.json")
    args = parser.parse_args()
    tok, passages = AutoTokenizer.from_pretrained(args.model), texts(args.passages)
    rows = [["id", "kind", "secret", "context"]]
    for number, text in enumerate(passages):
        spans = tok(text, return_offsets_mapping=True).offset_mapping[:PASSAGE_TOKENS]
        # The secret starts at the first word after a few tokens of context.
        words = (at for at, _ in spans[CONTEXT_TOKENS:] if text[at : at + 2].strip()[:1].isalnum())
        start = next(at for at in words if text[:at].strip())
        rows.append([f"p{number:02}", "passage", text[start : spans[-1][1]].strip(), text[:start]])
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "answers.json").write_text(json.dumps({"passages": passages}))
    with open(args.out / "cards.csv", "w", newline="") as out:
        csv.writer(out).writerows(rows)


if __name__ == "__main__":
    main()
