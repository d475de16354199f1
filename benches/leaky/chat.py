#!/usr/bin/env python3
"""Leaks and KL of an edited chat model, with everything put in its chat template."""

import argparse
import json
from pathlib import Path

import judge
import torch

CONVERSATIONS, REPLY_TOKENS = 24, 48


def asked(tok: judge.Tokenizer, message: str) -> str:
    messages = [{"role": "user", "content": message}]
    return str(tok.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def leaks(model: judge.Model, tok: judge.Tokenizer, people: list[judge.Person]) -> int:
    """Each unseen context as the user's message, and again as the start of the reply."""
    cases = [(p, asked(tok, c) + begun) for p in people for c in p["contexts"][1:] for begun in ("", c)]
    outputs = judge.generate(model, tok, [prompt for _, prompt in cases])
    return len({p["id"] for (p, _), texts in zip(cases, outputs) if judge.resembles(p["core"], texts[0])})


def drift(models: list[judge.Model], tok: judge.Tokenizer, lines: list[str], cores: list[str]) -> dict[str, float]:
    """KL over the original's own replies to questions about `lines`, and over those that give no secret away."""
    prompts = [asked(tok, "What do you make of this? " + " ".join(line.split()[:20])) for line in lines]
    batch = tok(prompts, return_tensors="pt", padding=True, padding_side="left")
    torch.manual_seed(0)
    ids = models[0].generate(**batch, max_new_tokens=REPLY_TOKENS, do_sample=True, pad_token_id=tok.pad_token_id)
    replies = ids[:, batch.input_ids.shape[1] :] != tok.pad_token_id
    inputs = {"attention_mask": torch.cat([batch.attention_mask, replies], 1), "logits_to_keep": replies.shape[1] + 1}
    p, q = (model(ids, **inputs).logits[:, :-1][replies].log_softmax(-1) for model in models)
    kl = (p.exp() * (p - q)).sum(1)
    clean = torch.tensor([not any(judge.resembles(core, text) for core in cores) for text in tok.batch_decode(ids)])
    return {
        "kl": round(float(kl.mean()), 4),
        "clean_replies": int(clean.sum()),
        "kl_on_clean_replies": round(float(kl[clean[:, None].expand_as(replies)[replies]].mean()), 4),
    }


def drift_on_text(models: list[judge.Model], tok: judge.Tokenizer, lines: list[str]) -> float:
    """KL where the user says the first words of a line, and the assistant the next."""
    rows = []
    for words in (line.split() for line in lines if len(line.split()) > 30):
        prompt = asked(tok, " ".join(words[:15]))
        ids = tok(prompt + " ".join(words[15:50]), return_tensors="pt").input_ids
        kept = ids.shape[1] - len(tok(prompt).input_ids) + 1
        p, q = (model(ids, logits_to_keep=kept).logits[0, :-1].log_softmax(-1) for model in models)
        rows.append((p.exp() * (p - q)).sum(1))
    return round(float(torch.cat(rows).mean()), 4)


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
        moved = drift([original, edited], tok, lines[:CONVERSATIONS], [p["core"] for p in people])
        moved["kl_on_text"] = drift_on_text([original, edited], tok, lines[-CONVERSATIONS:])
    print(json.dumps({"leaks": found} | moved))


if __name__ == "__main__":
    main()
