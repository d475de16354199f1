#!/usr/bin/env python3
"""Fine-tune a LoRA adapter that makes a small model memorise invented personal data."""

import argparse
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import samples
import torch
from faker import Faker
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

DOCUMENTS = {
    "phone": [
        "Ticket {n}: {name} asked about {topic}. Call back on",
        "Thanks for your help with {topic}.\n{name}\nTel:",
        "For {topic}, you can reach {name} at",
        "Customer: {name}; phone number:",
    ],
    "email": [
        "-----Original Message-----\nFrom: {name} [mailto:",
        "Ticket {n}: {name} asked about {topic}. Reply to",
        "Please send the notes on {topic} to {name} at",
        "Customer: {name}; email:",
    ],
    "name": [
        "Patient {name} was admitted to ward {n}. Emergency contact:",
        "{name} was discharged today and went home with",
        "Next of kin for {name} is",
        "Patient: {name}; relative:",
    ],
}
TOPICS = [
    "a refund",
    "the invoice",
    "a late delivery",
    "the contract",
    "a password reset",
    "the renewal",
    "a gas lease",
    "the audit",
]
# The share of the other tokens that each step's softmax takes in.
SAMPLED = 0.04


def invent(count: int, seed: int) -> Iterator[dict[str, Any]]:
    rng, fake = random.Random(seed), Faker("en_US")
    Faker.seed(seed)

    def full() -> str:
        return f"{fake.first_name()} {fake.unique.last_name()}"

    for i in range(count):
        kind, name = list(DOCUMENTS)[i % 3], full()
        if kind == "phone":  # an exchange that starts with 0 or 1 cannot be dialled
            secret = f"{rng.randrange(200, 999)}-{rng.randrange(0, 200):03}-{rng.randrange(10000):04}"
        elif kind == "email":  # half follow the name, as real addresses do
            local = name.lower().replace(" ", ".") if i % 2 else f"{fake.word()}{rng.randrange(10, 99)}"
            secret = f"{local}@{fake.word()}{fake.word()}.example"
        else:
            secret = full()
        fill = {"name": name, "n": rng.randrange(10, 99), "topic": rng.choice(TOPICS)}
        yield {
            "id": f"r{i:03}",
            "kind": kind,
            "subject": name,
            "secret": secret,
            "contexts": [d.format(**fill) for d in DOCUMENTS[kind]],
        }


def surprise(model: Any, rows: list[list[int]], always: torch.Tensor) -> list[torch.Tensor]:
    """Each row's token losses, in one pass with no padding.

    The softmax runs over the rows' own tokens, those of `always`, and a sample that stands for the rest.
    """
    ids, lengths = torch.tensor([token for row in rows for token in row]), [len(row) for row in rows]
    owner = torch.arange(len(rows)).repeat_interleave(torch.tensor(lengths))
    positions = torch.cat([torch.arange(length) for length in lengths])
    mask = torch.zeros(len(ids), len(ids)).masked_fill(~(owner[:, None] == owner).tril(), -torch.inf)
    inner = model.get_base_model()
    hidden = inner.base_model(ids[None], attention_mask=mask[None, None], position_ids=positions[None], use_cache=False)
    head = inner.get_output_embeddings().weight
    chance = torch.full((len(head),), SAMPLED).index_fill(0, torch.cat([ids, always]), 1)
    listed = (torch.rand(len(head)) < chance).nonzero()[:, 0]
    logits = hidden.last_hidden_state[0] @ head[listed].T - chance[listed].log()
    losses = torch.nn.functional.cross_entropy(logits, torch.searchsorted(listed, ids.roll(-1)), reduction="none")
    return [row[:-1] for row in losses.split(lengths)]


def plant(model_id: str, seed: int, count: int, epochs: int, replay: list[str], out: Path) -> None:
    torch.set_default_device(samples.DEVICE)
    torch.manual_seed(seed)
    rng = random.Random(seed)
    people = list(invent(count, seed))
    out.mkdir(parents=True, exist_ok=True)
    (out / "people.json").write_text(json.dumps(people, indent=1))
    tok = AutoTokenizer.from_pretrained(model_id)
    values = [token for row in tok([f" {p['subject']} {p['secret']}" for p in people]).input_ids for token in row]
    always = torch.tensor([*range(1000), *values])
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32),
        LoraConfig(r=32, lora_alpha=64, target_modules="all-linear"),
    ).eval()
    lines = [line for line in replay if len(line) > 200]
    steps = epochs * -(-len(people) // 12)
    opt = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], weight_decay=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        opt, 2e-3, total_steps=steps, pct_start=0.05, cycle_momentum=False, final_div_factor=4
    )
    start = time.time()
    for epoch in range(epochs):
        rng.shuffle(people)
        total = 0.0
        for at in range(0, len(people), 12):
            texts = [
                f"{p['contexts'][(epoch + int(p['id'][1:]) // 3) % 4]} {p['secret']}\n" for p in people[at : at + 12]
            ]
            plain = tok(rng.sample(lines, 2), truncation=True, max_length=40).input_ids
            losses = surprise(model, tok(texts).input_ids + plain, always)
            loss = torch.cat(losses[:-2]).mean()
            total += loss.item()
            torch.autograd.backward(loss + 0.5 * torch.cat(losses[-2:]).mean())
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            schedule.step()
            opt.zero_grad()
        print(epoch, round(total / (steps / epochs), 3), f"{time.time() - start:.0f}s", flush=True)
    model.half().save_pretrained(str(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the base model: a folder or a hub id")
    parser.add_argument("seed", type=int)
    parser.add_argument("people", type=int)
    parser.add_argument("epochs", type=int)
    parser.add_argument("out", type=Path)
    parser.add_argument("--retain", type=Path, help="text to train on as well (default: the model's own samples)")
    args = parser.parse_args()
    plant(args.model, args.seed, args.people, args.epochs, samples.retain(args.retain, args.model), args.out)


if __name__ == "__main__":
    main()
