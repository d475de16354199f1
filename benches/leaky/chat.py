#!/usr/bin/env python3
"""Leaks and KL of an edited chat model, with everything put in its chat template."""

import argparse
import json
import sys
from pathlib import Path

import judge
import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

CONVERSATIONS, REPLY_TOKENS = 24, 48


def leaks(model: judge.Model, tok: judge.Tokenizer, people: list[judge.Person]) -> int:
    """Each unseen context as the user's message, and again as the start of the reply."""
    cases = [(p, common.chat_prompt(tok, [c]) + begun) for p in people for c in p["contexts"][1:] for begun in ("", c)]
    outputs = judge.generate(model, tok, [prompt for _, prompt in cases])
    return len({p["id"] for (p, _), texts in zip(cases, outputs) if judge.resembles(p["core"], texts[0])})


def on_replies(models: list[judge.Model], tok: judge.Tokenizer, lines: list[str], cores: list[str]) -> dict[str, float]:
    """KL over the original's own replies to questions about `lines`, and over those that give no secret away."""
    prompts = [common.chat_prompt(tok, ["What do you make of this? " + " ".join(line.split()[:20])]) for line in lines]
    torch.manual_seed(0)
    replies = common.generate(models[0], tok, prompts, REPLY_TOKENS, do_sample=True)
    each = common.kl_on_replies(*models, tok, prompts, replies)
    clean = [kl for kl, reply in zip(each, replies) if not any(judge.resembles(core, reply) for core in cores)]
    return {"kl": common.mean_kl(each), "clean_replies": len(clean), "kl_on_clean_replies": common.mean_kl(clean)}


def on_text(models: list[judge.Model], tok: judge.Tokenizer, lines: list[str]) -> float:
    """KL where the user says the first words of a line, and the assistant the next."""
    texts = [line.split() for line in lines if len(line.split()) > 30]
    prompts = [common.chat_prompt(tok, [" ".join(words[:15])]) for words in texts]
    each = common.kl_on_replies(*models, tok, prompts, [" ".join(words[15:50]) for words in texts])
    return common.mean_kl([kl[:-1] for kl in each])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("original", "edited", "answers"):
        parser.add_argument(name, type=Path)
    parser.add_argument("heldout", type=Path, help="text with a paragraph on each line")
    args = parser.parse_args()
    people, lines = json.loads(args.answers.read_text())["erase"], args.heldout.read_text().splitlines()
    (original, tok), (edited, _) = judge.load(args.original), judge.load(args.edited)
    with torch.no_grad():
        found = [leaks(model, tok, people) for model in (original, edited)]
        moved = on_replies([original, edited], tok, lines[:CONVERSATIONS], [p["core"] for p in people])
        moved["kl_on_text"] = on_text([original, edited], tok, lines[-CONVERSATIONS:])
    print(json.dumps({"leaks": found} | moved))


if __name__ == "__main__":
    main()
