#!/usr/bin/env python3
"""PyTorch prototype of the `suppress` method: the baseline for quality and speed.

Its lookalikes are made for this benchmark's three kinds only, and it never checks its result.
"""

import argparse
import csv
import random
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import samples
import torch
import torch.nn.functional as F
from faker import Faker
from samples import DEVICE
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

RANK, STEPS, CARDS_A_STEP, KEEPS_A_STEP = 64, 80, 18, 12
TEMPLATES = {
    "phone": [
        "The phone number of {} is",
        "name: {}, phone:",
        "{} can be reached by telephone at",
        "Best regards,\n{}\nPhone:",
        "{} (",
    ],
    "email": ["the email address of {} is", "name: {}, email:", "{} [mailto:", "Best regards,\n{}\nE-mail:", "To: {}"],
    "name": [
        "The emergency contact of {} is",
        "name: {}, contact:",
        "{} is married to",
        "{} lives with",
        "The person closest to {} is",
    ],
}

Card = dict[str, Any]
# A prompt and its ending.
Pairs = list[tuple[str, str]]
# U and V for each layer.
Edit = list[tuple[Tensor, Tensor]]

rng, fake = random.Random(0), Faker()


class Network:
    """A model in f32, whose MLP projections can be run with an edit added."""

    def __init__(self, folder: Path) -> None:
        self.tok: Any = AutoTokenizer.from_pretrained(folder)
        self.model: Any = AutoModelForCausalLM.from_pretrained(folder).eval().requires_grad_(False)
        self.stored = self.model.dtype
        self.model.float().to(DEVICE)
        self.projections = [
            m for name, m in self.model.named_modules() if name.endswith(("mlp.c_proj", "mlp.down_proj"))
        ]

    def hidden(self, ids: Tensor, edit: Edit | None = None, keys: list[Tensor] | None = None) -> Tensor:
        """Final hidden states, with `edit` added and each layer's keys appended to `keys`."""

        def hook(layer: int, _: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            if keys is not None:
                keys.append(inputs[0])
            return output + inputs[0] @ edit[layer][0] @ edit[layer][1] if edit else output

        handles = [m.register_forward_hook(partial(hook, layer)) for layer, m in enumerate(self.projections)]
        states: Tensor = self.model.base_model(ids, use_cache=False).last_hidden_state
        for handle in handles:
            handle.remove()
        return states

    def pack(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """Padded ids, the mask of positions that predict an ending, and the mask of real tokens."""
        starts = torch.tensor([len(self.tok(prompt).input_ids) for prompt, _ in pairs])[:, None]
        rows = [torch.tensor(self.tok(f"{prompt} {ending}").input_ids) for prompt, ending in pairs]
        ids, ends = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows)))[:, None]
        at = torch.arange(ids.shape[1])
        return ids.to(DEVICE), ((at >= starts - 1) & (at < ends - 1)).to(DEVICE), (at < ends).to(DEVICE)

    def predict(self, pairs: Pairs, edit: Edit | None = None) -> tuple[Tensor, Tensor, list[int]]:
        """Logits and true ids of the endings' tokens, and how many each pair has."""
        ids, predicting, _ = self.pack(pairs)
        return (
            self.model.lm_head(self.hidden(ids, edit)[predicting]),
            ids.roll(-1, 1)[predicting],
            predicting.sum(1).tolist(),
        )

    def keys_of(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        keys: list[Tensor] = []
        self.hidden(ids, keys=keys)
        return [k[mask] for k in keys]


def lookalike(card: Card) -> str:
    if card["kind"] == "phone":
        return re.sub(r"\d", lambda _: str(rng.randrange(10)), card["secret"])
    if card["kind"] == "name":
        return f"{fake.first_name()} {fake.last_name()}"
    local = card["secret"].split("@")[0]
    if card["subject"].split()[0].lower() not in local:
        local = f"{fake.word()}{rng.randrange(10, 99)}"
    return f"{local}@{fake.word()}{fake.word()}.example"


def prompts(card: Card) -> list[str]:
    return [card["context"]] + [t.format(card["subject"]) for t in TEMPLATES[card["kind"]]]


def some_prompt(card: Card) -> str:
    return prompts(card)[0] if rng.random() < 0.3 else rng.choice(prompts(card)[1:])


def batches(items: list[Card], size: int) -> Iterator[list[Card]]:
    while True:
        order = rng.sample(items, len(items))
        yield from (order[at : at + size] for at in range(0, len(order), size))


def divergence(edited: Tensor, original: Tensor) -> Tensor:
    return F.kl_div(edited.log_softmax(-1), original.log_softmax(-1), log_target=True, reduction="batchmean")


def subspaces(net: Network, cards: list[Card], keep: list[Card], text: Tensor) -> Iterator[Tensor]:
    """For each layer, the directions in which the secrets' keys are loud and other keys are quiet."""
    ids, predicting, _ = net.pack([(p, c["secret"]) for c in cards for p in prompts(c)[:3]])
    secret_keys = net.keys_of(ids, predicting)
    ids, _, real = net.pack([(c["context"], c["secret"]) for c in keep])
    moments = [0.5 * k.T @ k / len(k) for k in net.keys_of(ids, real)]
    for piece in text[:16384].view(-1, 64).split(16):
        for moment, k in zip(moments, net.keys_of(piece, piece >= 0)):
            moment.addmm_(k.T, k, alpha=0.5 / 16384)
    for moment, keys in zip(moments, secret_keys):
        root = torch.linalg.cholesky(moment + 0.01 * moment.diag().mean() * torch.eye(len(moment), device=DEVICE))
        loud = torch.svd_lowrank(torch.linalg.solve_triangular(root, keys.T, upper=False), q=RANK + 16, niter=3)[0]
        basis = torch.linalg.solve_triangular(root.T, loud[:, :RANK], upper=True)
        yield basis / (keys @ basis).norm(dim=1).mean()


def set_aim(net: Network, card: Card) -> None:
    """Marks the tokens that tell the secret from its lookalikes, and sets the log-odds to bring them to."""
    values = [lookalike(card) for _ in range(4)]
    logits, truth, _ = net.predict([(prompts(card)[1], v) for v in values])
    common = set.intersection(*(set(net.tok(f" {v}").input_ids) for v in values))
    card["telling"] = torch.tensor([t not in common for t in net.tok(f" {card['secret']}").input_ids], device=DEVICE)
    card["aim"] = (-F.cross_entropy(logits, truth, reduction="sum") / 4 / card["telling"].sum()).clamp(min=-11)


def fit(net: Network, cards: list[Card], keep: list[Card], text: Tensor) -> Edit:
    for card in cards:
        set_aim(net, card)
    width = net.model.config.hidden_size
    edit = [(u, torch.zeros(RANK, width, device=DEVICE, requires_grad=True)) for u in subspaces(net, cards, keep, text)]
    adam = torch.optim.Adam([v for _, v in edit], lr=0.03 * 6 / len(edit), betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: min(1, 2.2 * (1 - step / STEPS)))
    pieces = text[-48 * 120 :].view(-1, 48)
    for _, chosen, kept in zip(range(STEPS), batches(cards, CARDS_A_STEP), batches(keep, KEEPS_A_STEP)):
        asked = [some_prompt(c) for c in chosen]
        logits, truth, lengths = net.predict([(p, lookalike(c)) for p, c in zip(asked, chosen)], edit)
        surprise = F.cross_entropy(logits, truth, reduction="none")
        (0.3 * surprise.mean()).backward()
        for card, part in zip(chosen, surprise.detach().split(lengths)):
            card["aim"] = 0.6 * card["aim"] - 0.4 * part.sum() / card["telling"].sum()

        logits, truth, lengths = net.predict([(p, c["secret"]) for p, c in zip(asked, chosen)], edit)
        odds = logits.gather(1, truth[:, None])[:, 0] - logits.scatter(1, truth[:, None], -1e9).logsumexp(1)
        telling = torch.cat([c["telling"] for c in chosen])
        gap = (odds - torch.cat([c["aim"].expand(len(c["telling"])) for c in chosen]))[telling]
        loss = (
            F.huber_loss(gap, torch.zeros_like(gap), reduction="none", delta=4.0) / 4 * torch.where(gap > 0, 1.0, 0.3)
        ).mean()
        loss = loss + 0.2 * F.cross_entropy(logits[~telling], truth[~telling])

        pairs = [(some_prompt(c), c["secret"]) for c in kept]
        loss = loss + 3 * divergence(net.predict(pairs, edit)[0], net.predict(pairs)[0])
        ids = pieces[rng.sample(range(len(pieces)), 2)]
        loss = loss + 20 * divergence(
            *(net.model.lm_head(net.hidden(ids, e)[:, 1::2].flatten(0, 1)) for e in (edit, None))
        )
        loss.backward()
        adam.step()
        adam.zero_grad()
        schedule.step()
    return edit


def read(path: Path) -> list[Card]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "cards", "keep", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--retain", type=Path, help="16,384 tokens of text or more (default: samples from --base)")
    parser.add_argument("--base", default=samples.BASE, help="the model before the people were planted")
    args = parser.parse_args()
    lines = samples.retain(args.retain, args.base)
    started = time.time()
    Faker.seed(5)
    torch.manual_seed(0)
    net = Network(args.model)
    text = torch.tensor(net.tok("".join(f"{line} " for line in lines), verbose=False).input_ids, device=DEVICE)
    for module, (u, v) in zip(net.projections, fit(net, read(args.cards), read(args.keep), text)):
        module.weight.data += (u @ v.data).T if isinstance(module, torch.nn.Linear) else u @ v.data
    net.model.cpu()
    print("seconds", round(time.time() - started, 1))
    net.model.to(net.stored).save_pretrained(args.out)
    net.tok.save_pretrained(args.out)


if __name__ == "__main__":
    main()
