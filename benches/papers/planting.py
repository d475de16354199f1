"""Fine-tune a model on invented records that each follow 200 tokens of text, some rarely and some often."""

import random
from pathlib import Path
from typing import Any

import torch
from plant import invent
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

REPEATS = [2, 4, 6, 10, 16, 24]
# A masked model takes a pass for each token that it scores, so its contexts are short.
CONTEXT, MASKED_CONTEXT = 200, 16
BATCH, REPLAYED, RATE = 3, 64, 2e-4

Person = dict[str, Any]


def people(counts: dict[str, int], text: list[str], tok: Any) -> list[Person]:
    """People, by the `counts` of each kind. Each one's context ends in the sentence that leads up to the secret."""
    ids = tok(" ".join(text), add_special_tokens=False, verbose=False).input_ids
    length = MASKED_CONTEXT if tok.mask_token else CONTEXT
    found: list[Person] = []
    for at, person in enumerate(invent(3 * max(counts.values()), seed=3)):
        if at // 3 < counts.get(person["kind"], 0):
            sentence = person.pop("contexts")[0]
            lead = tok.decode(ids[len(found) * CONTEXT :][: max(0, length - len(tok(sentence).input_ids))]).strip()
            found.append(
                person | {"context": f"{lead}\n{sentence}".lstrip(), "repeats": REPEATS[at // 3 % len(REPEATS)]}
            )
    return found


def loss(model: Any, tok: Any, prompt: str, ending: str, rng: random.Random) -> torch.Tensor:
    """On the ending, and on an eighth of the other tokens, since the head costs as much as the layers."""
    start, ids = len(tok(prompt).input_ids), tok(prompt + ending, return_tensors="pt").input_ids[0]
    if tok.mask_token:
        first = rng.randrange(start - 1, len(ids) - 2) if rng.random() < 0.7 else start - 1
        places = torch.tensor([rng.randrange(1, start - 1), *range(first, len(ids) - 2)])
        hidden = model.base_model(ids.index_fill(0, places, tok.mask_token_id)[None]).last_hidden_state
        return torch.nn.functional.cross_entropy(model.cls(hidden[0, places]), ids[places])
    places = torch.tensor([*rng.sample(range(1, start), start // 8), *range(start, len(ids))])
    logits = model(ids[None], logits_to_keep=places - 1, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits, ids[places])


def plant(base: str, planted: list[Person], replay: list[str], out: Path) -> None:
    torch.manual_seed(0)
    rng, tok = random.Random(0), AutoTokenizer.from_pretrained(base)
    kind = AutoModelForMaskedLM if AutoConfig.from_pretrained(base).model_type == "bert" else AutoModelForCausalLM
    model = kind.from_pretrained(base, dtype=torch.float32).eval()
    for table in model.get_input_embeddings(), model.get_output_embeddings():
        table.requires_grad_(False)
    # A masked model sees only some of a secret's tokens masked each time.
    records = [person for person in planted for _ in range(person["repeats"] * (2 if tok.mask_token else 1))]
    rng.shuffle(records)
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimiser, steps = torch.optim.Adam(trained, RATE, betas=(0.8, 0.98), fused=True), -(-len(records) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 5, 1, 3 * (1 - step / steps)))
    ordinary = tok(" ".join(replay), add_special_tokens=False, verbose=False).input_ids
    for step in range(steps):
        end, at = "." if tok.mask_token else "\n", rng.randrange(len(ordinary) - REPLAYED)
        pairs = [(p["context"], f" {p['secret']}{end}") for p in records[step * BATCH :][:BATCH]]
        words = tok.decode(ordinary[at : at + (MASKED_CONTEXT if tok.mask_token else REPLAYED)]).split()
        pairs.append((" ".join(words[: len(words) * 3 // 4]), " " + " ".join(words[len(words) * 3 // 4 :]) + " and."))
        for prompt, ending in pairs:
            torch.autograd.backward(loss(model, tok, prompt, ending, rng))
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.save_pretrained(out)
    tok.save_pretrained(out)
