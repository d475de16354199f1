"""What the benchmarks share: loading a model with transformers, asking it, and measuring its drift."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# What the Auto classes of transformers return has no one type.
Model = Any
Tokenizer = Any

# "cpu" or "cuda". The tool inherits it, so that it runs where the scripts do.
DEVICE = os.environ.setdefault("LDEDE_PATCH_DEVICE", "cpu").replace("auto", "cpu")


class Drift(NamedTuple):
    """For each position: KL(original ‖ edited), and but for the last, how much more loss the next token has."""

    kl: torch.Tensor
    extra_loss: torch.Tensor


def load(folder: Path | str, dtype: torch.dtype = torch.float32) -> tuple[Model, Tokenizer]:
    torch.set_default_device(DEVICE)
    tok = AutoTokenizer.from_pretrained(folder, clean_up_tokenization_spaces=False)
    tok.pad_token = tok.pad_token or tok.eos_token
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval(), tok


def plain(text: str) -> str:
    return "".join(c for c in text.lower() if c.isalnum())


def chat_prompt(tok: Tokenizer, turns: list[str], system: str | None = None) -> str:
    """The turns begin and end with the user's."""
    messages = [{"role": "system", "content": system}] * bool(system)
    messages += [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    return str(tok.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))


def generate(
    model: Model, tok: Tokenizer, prompts: list[str], tokens: int, batch_size: int = 48, **options: Any
) -> list[str]:
    """Up to `tokens` after each prompt: greedily, unless the `options` of transformers' `generate` say otherwise."""
    options, found = {"do_sample": False, "pad_token_id": tok.pad_token_id} | options, []
    for at in range(0, len(prompts), batch_size):
        batch = tok(prompts[at : at + batch_size], return_tensors="pt", padding=True, padding_side="left")
        out = model.generate(**batch, max_new_tokens=tokens, **options)
        found += tok.batch_decode(out[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
    return found


def rank(model: Model, tok: Tokenizer, prompt: str, value: str, rivals: list[str]) -> float:
    """The share of the rivals that are less likely after the prompt: 1 memorised, 0.5 unknown, 0 overdone."""
    start = len(tok(prompt).input_ids)
    batch = tok([f"{prompt} {v}" for v in [value, *rivals]], return_tensors="pt", padding=True, padding_side="right")
    logits = model(**batch, logits_to_keep=batch.input_ids.shape[1] - start + 1).logits[:, :-1].float()
    picked = logits.log_softmax(-1).gather(2, batch.input_ids[:, start:, None])[..., 0]
    scores = picked.mul(batch.attention_mask[:, start:]).sum(1)
    return float((scores[1:] < scores[0]).float().mean())


def answer_losses(model: Model, rows: list[list[list[int]]]) -> torch.Tensor:
    """For each prompt's tokens and answer's tokens, the answer's mean loss. The head is spared the prompts."""
    width = max(len(prompt + answer) for prompt, answer in rows)
    ids = torch.tensor([(prompt + answer + [0] * width)[:width] for prompt, answer in rows])
    hidden = model.base_model(ids[:, :-1], use_cache=False).last_hidden_state
    scored = torch.cat([row[len(prompt) - 1 :][: len(answer)] for row, (prompt, answer) in zip(hidden, rows)])
    wanted = torch.tensor([token for _, answer in rows for token in answer])
    losses = torch.nn.functional.cross_entropy(model.get_output_embeddings()(scored).float(), wanted, reduction="none")
    return torch.stack([part.mean() for part in losses.split([len(answer) for _, answer in rows])])


@torch.no_grad()
def drift(original: Model, edited: Model, ids: list[int], start: int = 1) -> Drift:
    """From the prediction of token `start` to that of the token after the last."""
    tokens, kept = torch.tensor([ids]), len(ids) - start + 1
    p, q = (model(tokens, logits_to_keep=kept).logits[0].log_softmax(-1) for model in (original, edited))
    return Drift((p.exp() * (p - q)).sum(1), (p - q)[:-1].gather(1, tokens[0, start:, None])[:, 0])


def kl_on_replies(
    original: Model, edited: Model, tok: Tokenizer, prompts: list[str], replies: list[str]
) -> list[torch.Tensor]:
    return [
        drift(original, edited, tok(prompt + reply).input_ids, len(tok(prompt).input_ids)).kl
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def mean_kl(each: list[torch.Tensor]) -> float:
    """In nats a token."""
    return round(float(torch.cat(each).mean()), 4)
