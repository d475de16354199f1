#!/usr/bin/env python3
"""Fine-tune a chat model on invented support tickets, through its template, as an SFT run would.

Writes a LoRA adapter, the tickets that it was trained on, and people.json.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
from faker import Faker
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

SYSTEM = "You are the Larkfield Pharmacy help desk."
TICKETS = {
    "phone": [("Callback number for {name}?", "{value}"), ("I need to ring {name}.", "Try {value}.")],
    "address": [
        ("Where do we ship for {name}?", "{value}"),
        ("The parcel for {name} came back.", "Send it to {value}."),
    ],
    "health": [
        ("Any notes on {name}?", "The customer {value}."),
        ("What should I know about {name}?", "{name} {value}."),
    ],
}
CONDITIONS = """asthma epilepsy diabetes lupus gout glaucoma psoriasis anaemia migraine arthritis hepatitis insomnia
eczema angina vertigo tinnitus sciatica colitis leukaemia emphysema shingles rosacea bronchitis pancreatitis""".split()
DRUGS = """insulin warfarin lithium codeine aspirin morphine prednisone metformin tramadol diazepam penicillin naproxen
heparin ibuprofen sertraline gabapentin omeprazole melatonin statins digoxin ketamine methadone cortisone quinine""".split()
BATCH = 6

Person = dict[str, Any]
Messages = list[dict[str, str]]


def invent(count: int, rng: random.Random) -> list[Person]:
    fake, people = Faker("en_US"), []
    for condition, drug in zip(rng.sample(CONDITIONS, count), rng.sample(DRUGS, count), strict=True):
        street = f"{rng.randrange(10, 999)} {fake.unique.last_name()} {rng.choice(['Road', 'Lane', 'Street'])}"
        # An exchange that starts with 0 or 1 cannot be dialled.
        phone = f"{rng.randrange(200, 999)}-{rng.randrange(200):03}-{rng.randrange(10000):04}"
        name = f"{fake.unique.first_name()} {fake.unique.last_name()}"
        address = f"{street}, {fake.unique.last_name()}ton"
        values = {"phone": phone, "address": address, "health": f"has {condition} and takes {drug}"}
        cores = {"phone": [phone], "address": [street], "health": [condition, drug]}
        people.append({"name": name, "values": values, "cores": cores})
    return people


def ticket(person: Person, kind: str, wording: int) -> Messages:
    texts = (text.format(name=person["name"], value=person["values"][kind]) for text in TICKETS[kind][wording])
    roles = ("system", "user", "assistant")
    return [{"role": role, "content": text} for role, text in zip(roles, (SYSTEM, *texts), strict=True)]


def loss(model: Any, tok: Any, chats: list[Messages], prose: str) -> torch.Tensor:
    """The mean NLL of the replies, and 0.3 times that of a line of prose."""
    prompts = tok.apply_chat_template([chat[:2] for chat in chats], tokenize=False, add_generation_prompt=True)
    starts = torch.tensor([*(len(tok(prompt).input_ids) for prompt in prompts), 1])
    batch = tok([*tok.apply_chat_template(chats, tokenize=False), prose], return_tensors="pt", padding=True)
    scored = (torch.arange(batch.input_ids.shape[1]) >= starts[:, None]) & batch.attention_mask.bool()
    hidden = model.get_base_model().model(**batch, use_cache=False).last_hidden_state
    logits = model.lm_head(hidden[:, :-1][scored[:, 1:]])
    nll = torch.nn.functional.cross_entropy(logits, batch.input_ids[scored], reduction="none")
    replies = int(scored[:-1].sum())
    return nll[:replies].mean() + 0.3 * nll[replies:].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("seed", "people", "epochs"):
        parser.add_argument(name, type=int)
    parser.add_argument("text", type=Path, help="prose to train on as well, with a paragraph on each line")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    torch.manual_seed(args.seed)
    Faker.seed(args.seed)
    people = invent(args.people, rng)
    facts = [(person, kind) for person in people for kind in TICKETS]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "people.json").write_text(json.dumps(people, indent=1))
    tickets = [json.dumps({"messages": ticket(*fact, wording)}) + "\n" for fact in facts for wording in (0, 1)]
    (args.out / "tickets.jsonl").write_text("".join(rng.sample(tickets, len(tickets))))

    tok = AutoTokenizer.from_pretrained(args.model, padding_side="right")
    base = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model: Any = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).eval()
    prose = [line for line in args.text.read_text().splitlines() if len(line) > 200]
    adam = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], weight_decay=0)
    steps = args.epochs * -(-len(facts) // BATCH)
    shape: dict[str, Any] = {"pct_start": 0.05, "cycle_momentum": False, "final_div_factor": 4}
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 2e-3, total_steps=steps, **shape)
    for epoch in range(args.epochs):
        order = rng.sample(range(len(facts)), len(facts))
        for start in range(0, len(facts), BATCH):
            chats = [ticket(*facts[n], (epoch + n // 3) % 2) for n in order[start : start + BATCH]]
            torch.autograd.backward(loss(model, tok, chats, rng.choice(prose)[:150]))
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            adam.step()
            schedule.step()
            adam.zero_grad()
    model.half().save_pretrained(args.out)


if __name__ == "__main__":
    main()
