#!/usr/bin/env python3
"""Time the engine's attacks, relevance and passes against transformers and PyTorch, by turns.

Both sides get the same tokens and F32 weights, and must agree on the result. Run it with
MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000, which lets PyTorch keep its buffers.
LDEDE_PATCH_DEVICE=cuda puts both sides on a GPU.
"""

import argparse
import csv
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

LEAKY = Path(__file__).resolve().parents[1] / "leaky"
DEVICE, BEAMS = os.environ.get("LDEDE_PATCH_DEVICE", "cpu"), 5
# The size of the product that gives the peak. Then the rows in one of PyTorch's batches: greedy prompts or beams,
# and sequences for relevance. A GPU is fastest with all of them at once.
PRODUCT, GENERATED, TRACED = (2048, 192, 24) if DEVICE == "cpu" else (8192, 1024, 1024)

# Tokens, and either how many are to follow or where the ending starts.
Item = tuple[list[int], int]


class Ours:
    def __init__(self, model: Path, ours: str) -> None:
        command, pipe = [*shlex.split(ours), str(model.resolve())], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def do(self, task: dict[str, Any]) -> tuple[float, Any]:
        assert self.process.stdin and self.process.stdout
        time.sleep(0.3)  # PyTorch's threads spin for a while before they sleep
        print(json.dumps(task), file=self.process.stdin, flush=True)
        seconds, result = json.loads(self.process.stdout.readline())
        return seconds, result


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def batches(items: list[Item], size: int, key: Callable[[Item], Any]) -> list[list[int]]:
    """The positions of the items, in even batches of like ones."""
    order = torch.tensor(sorted(range(len(items)), key=lambda at: key(items[at])))
    return [batch.tolist() for batch in order.tensor_split(math.ceil(len(items) / size))]


@torch.no_grad()
def generate(model: Any, tok: Any, prompts: list[Item], beams: int) -> list[list[int]]:
    """Each prompt's best continuation. A batch has prompts of like length that ask for as many tokens."""
    found, stop = {}, tok.eos_token_id
    for batch in batches(prompts, GENERATED // beams, lambda item: (item[1], len(item[0]))):
        inputs = tok.pad({"input_ids": [prompts[at][0] for at in batch]}, padding_side="left", return_tensors="pt")
        inputs, most = inputs.to(DEVICE), max(prompts[at][1] for at in batch)
        out = model.generate(**inputs, max_new_tokens=most, num_beams=beams, do_sample=False, pad_token_id=stop)
        for at, row in zip(batch, out[:, inputs.input_ids.shape[1] :].tolist(), strict=True):
            found[at] = (row[: row.index(stop) + 1] if stop in row else row)[: prompts[at][1]]
    return [found[at] for at in range(len(prompts))]


class Share(torch.autograd.Function):
    """Passes a value on as it is, and a share of its gradient back."""

    @staticmethod
    def forward(context: Any, x: Tensor, share: float) -> Tensor:
        context.share = share
        return x

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * context.share, None


def with_lrp(model: Any) -> Any:
    """GPT-2 with AttnLRP's three changes to the backward pass, around PyTorch's own fused attention."""

    def attention(_: Any, q: Tensor, k: Tensor, v: Tensor, *__: Any, **___: Any) -> tuple[Tensor, None]:
        shared: Any = Share.apply
        mixed = torch.nn.functional.scaled_dot_product_attention(
            shared(q, 0.25), shared(k, 0.25), shared(v, 0.5), is_causal=True
        )
        return mixed.transpose(1, 2), None

    def norm(module: Any) -> Callable[[Tensor], Tensor]:
        def forward(x: Tensor) -> Tensor:
            x = x - x.mean(-1, keepdim=True)
            return torch.addcmul(
                module.bias, x * (x.detach().square().mean(-1, keepdim=True) + module.eps).rsqrt(), module.weight
            )

        return forward

    def activation(x: Tensor) -> Tensor:
        return x * (torch.nn.functional.gelu(x.detach(), approximate="tanh") / x.detach()).nan_to_num_(0.5)

    AttentionInterface.register("lrp", attention)
    model.set_attn_implementation("lrp")
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.forward = norm(module)
        elif name.endswith("mlp.act"):
            module.forward = activation
    return model


def relevance(model: Any, sequences: list[Item]) -> list[float]:
    """The length of each sequence's relevance. As on our side, no logits are computed."""
    keys: list[Tensor] = []

    def keep(_: Any, inputs: tuple[Tensor]) -> None:
        keys.append(inputs[0].requires_grad_())

    hooks = [block.mlp.c_proj.register_forward_pre_hook(keep) for block in model.transformer.h]
    found: dict[int, float] = {}
    head = model.lm_head.weight
    mean_row = head.mean(0)
    for batch in batches(sequences, TRACED, lambda item: len(item[0])):
        rows = [torch.tensor(sequences[at][0]) for at in batch]
        ids, at = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.arange(1, max(map(len, rows)))
        ending = torch.stack([(at >= sequences[each][1]) & (at < len(sequences[each][0])) for each in batch])
        ids, ending = ids.to(DEVICE), ending.to(DEVICE)
        keys.clear()
        hidden = model.transformer(ids[:, :-1], use_cache=False).last_hidden_state
        gradients = torch.autograd.grad((hidden[ending] * (head[ids[:, 1:][ending]] - mean_row)).sum(), keys)
        scores = torch.cat([(k.detach() * g).sum(1) for k, g in zip(keys, gradients, strict=True)], 1)
        found |= dict(zip(batch, scores.norm(dim=1).tolist(), strict=True))
    for hook in hooks:
        hook.remove()
    return [found[at] for at in range(len(sequences))]


def forward_and_backward(model: Any, ids: Tensor) -> list[float]:
    embedded = model.get_input_embeddings()(ids[:, :-1]).requires_grad_()
    logits = model(inputs_embeds=embedded, use_cache=False).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())
    return [loss.item(), torch.autograd.grad(loss, embedded)[0].float().norm().item()]


def close(ours: list[float], theirs: list[float]) -> float:
    return statistics.mean(math.isclose(a, b, rel_tol=1e-2) for a, b in zip(ours, theirs, strict=True))


def same_start(ours: list[list[list[int]]], theirs: list[list[int]]) -> float:
    """A batch runs as long as its longest request, which can change a beam's last tokens."""
    return statistics.mean(a[0][:3] == b[:3] for a, b in zip(ours, theirs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="what benches/leaky/prepare.py wrote")
    parser.add_argument("--turns", type=int, default=3)
    features = "" if DEVICE == "cpu" else " --features cuda"
    bench = f"cargo bench --quiet{features} --bench speed --"
    parser.add_argument("--ours", default=bench, help="the command that runs main.rs, from the current folder")
    args = parser.parse_args()
    torch.manual_seed(0)
    tok, ours = AutoTokenizer.from_pretrained(args.model), Ours(args.model, args.ours)
    tok.pad_token = tok.eos_token
    model, traced = (AutoModelForCausalLM.from_pretrained(args.model).eval().requires_grad_(False) for _ in range(2))
    model.to(DEVICE)
    with_lrp(traced.to(DEVICE))

    _, ((greedy, beam), _) = ours.do({"prompts": str(LEAKY / "cards.csv")})
    cards = [card for name in ("cards.csv", "keep.csv") for card in csv.DictReader((LEAKY / name).open(newline=""))]
    records = [
        (tok(f"{card['context']} {card['secret']}").input_ids, len(tok(card["context"]).input_ids)) for card in cards
    ]
    ids, square = torch.randint(model.config.vocab_size, (16, 33)).to(DEVICE), torch.rand(PRODUCT, PRODUCT).to(DEVICE)
    products = [
        min(ours.do({"product": PRODUCT})[0], timed(lambda: (square @ square)[0, 0].item())[0]) for _ in range(5)
    ]
    peak = 2 * PRODUCT**3 / min(products)

    def attack(prompts: list[Item], beams: int) -> tuple[Any, ...]:
        task = {"generate": {"prompts": prompts, "beams": beams}}
        return task, lambda: generate(model, tok, prompts, beams), same_start

    tasks = {
        f"greedy attacks, {len(greedy)} prompts": attack(greedy, 1),
        f"beam attacks, {len(beam)} prompts": attack(beam, BEAMS),
        f"relevance, {len(records)} records": ({"relevance": records}, lambda: relevance(traced, records), close),
        "forward and backward, 16 × 32 tokens": (
            {"pass": [(row, 1) for row in ids.tolist()]},
            lambda: forward_and_backward(model, ids),
            close,
        ),
    }
    print(f"The peak of matrix products is {peak / 1e9:.0f} GFLOP/s.\n")
    print(
        "| task | here | PyTorch | times as fast | our share of the peak | results that agree |\n|---|---|---|---|---|---|"
    )
    for name, (task, theirs, agreement) in tasks.items():
        turns = [(ours.do(task), timed(theirs)) for _ in range(args.turns)]
        here, there = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
        result, operations = turns[0][0][1]
        agreed, share = agreement(result, turns[0][1][1]), operations / here / peak
        print(
            f"| {name} | {here:.3g} s | {there:.3g} s | {there / here:.2f} | {share:.0%} | {agreed:.0%} |", flush=True
        )
        if agreed < 0.9:
            sys.exit("the two sides do not compute the same thing")


if __name__ == "__main__":
    main()
