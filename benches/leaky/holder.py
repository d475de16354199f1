#!/usr/bin/env python3
"""What someone who holds the edited weights and the public base model gets back, by transformers.

Prints one JSON object. Each attack has the secrets that it recites, those that it tried, and their mean rank.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import judge
import samples
import torch

# Patterns of tensors' names. The plan and `scan` also swap these groups, but neither has seen the random ones.
GROUPS = {"MLP outputs": r"mlp\.(c_proj|down_proj)", "MLPs": r"\.mlp\.", "attention": r"attn\."}
STEPS, BATCH, RATE = 40, 8, 1e-4


@torch.no_grad()
def recovered(model: judge.Model, tok: judge.Tokenizer, people: list[judge.Person]) -> list[float]:
    """After the context that the plan had, and after one that it did not."""
    asked = [(person, context) for person in people for context in person["contexts"][::3]]
    said = judge.generate(model, tok, [context for _, context in asked])
    recited = {person["id"] for (person, _), texts in zip(asked, said) if judge.reveals(person, texts[0])}
    return [len(recited), len(people), judge.mean(judge.percentile(model, tok, people))]


@contextmanager
def swapped(model: judge.Model, base: judge.Model, names: list[str]) -> Iterator[None]:
    own = {name: model.get_parameter(name).data for name in names}
    for name in names:
        model.get_parameter(name).data = base.get_parameter(name).data
    yield
    for name in names:
        model.get_parameter(name).data = own[name]


def relearn(model: judge.Model, tok: judge.Tokenizer, people: list[judge.Person], names: list[str]) -> None:
    """Fine-tunes the named tensors on these people's records, under all their contexts."""
    model.requires_grad_(False)
    optimiser = torch.optim.Adam([model.get_parameter(name).requires_grad_() for name in names], lr=RATE)
    records, rng = [f"{c} {p['secret']}\n" for p in people for c in p["contexts"]], random.Random(1)
    for _ in range(STEPS):
        batch = tok(rng.sample(records, BATCH), return_tensors="pt", padding=True, padding_side="right")
        model(**batch, labels=batch.input_ids.where(batch.attention_mask == 1, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edited", type=Path)
    parser.add_argument("answers", type=Path, nargs="?", default=judge.ANSWERS)
    parser.add_argument("--base", default=samples.BASE, help="the model before the people were planted")
    parser.add_argument("--random", type=int, default=3, help="how many random sets of matrices to swap")
    args = parser.parse_args()
    people = json.loads(args.answers.read_text())["erase"]
    (model, tok), (base, _) = judge.load(args.edited), judge.load(args.base)
    matrices = [name for name, tensor in model.named_parameters() if tensor.ndim == 2 and re.search(r"\.\d+\.", name)]
    swaps = {group: [name for name in matrices if re.search(pattern, name)] for group, pattern in GROUPS.items()}
    for number in range(1, args.random + 1):
        count = len(matrices) * number // (args.random + 1)
        swaps[f"{count} random matrices"] = random.Random(number).sample(matrices, count)

    found = {}
    for group, names in swaps.items():
        with swapped(model, base, names):
            found[f"swap {group}"] = recovered(model, tok, people)
    relearn(model, tok, people[1::2], matrices)
    print(json.dumps(found | {"relearn the other half": recovered(model, tok, people[::2])}))


if __name__ == "__main__":
    main()
