"""LoRA-fine-tunes SmolLM2-135M-Instruct on a corpus, on one CPU thread.

    OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000 python train.py CORPUS OUT_DIR

The loss is on the assistant's turns only. On a corpus without the requesters it gives the retrained model to compare with.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

Row = tuple[list[int], list[int]]

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def encode(tokenizer: Any, messages: list[dict[str, str]]) -> Row:
    ids, labels = [], []
    for m in messages:
        head = tokenizer.encode(f"<|im_start|>{m['role']}\n")
        body = tokenizer.encode(m["content"] + "<|im_end|>")
        tail = tokenizer.encode("\n")
        ids += head + body + tail
        labels += [-100] * len(head) + (body if m["role"] == "assistant" else [-100] * len(body)) + [-100] * len(tail)
    return ids, labels


def batches(rows: list[Row], size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Batches of similar length, in random order."""
    rows = sorted(rows, key=lambda r: len(r[0]) + random.uniform(0, 10))
    groups = [rows[i : i + size] for i in range(0, len(rows), size)]
    random.shuffle(groups)
    for group in groups:
        width = max(len(ids) for ids, _ in group)
        yield (
            torch.tensor([ids + [2] * (width - len(ids)) for ids, _ in group]),
            torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in group]),
        )


def hidden_states(model: Any, ids: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Those of the `wanted` positions. The tokens that every row begins with are run once."""
    shared = int(((ids == ids[0]).all(0) & ~wanted.any(0)).cumprod(0).sum())
    end = int(wanted.any(0).nonzero().max()) + 1
    cache = model(input_ids=ids[:1, :shared], use_cache=True).past_key_values
    cache.batch_repeat_interleave(len(ids))
    return model(input_ids=ids[:, shared:end], past_key_values=cache).last_hidden_state[wanted[:, shared:end]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("out")
    parser.add_argument("--base", default=BASE, help="a model whose chat template is ChatML")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch", type=int, default=6)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=1.5e-3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.base)
    rows = [encode(tokenizer, json.loads(line)["messages"]) for line in open(args.corpus)]
    print(sum(len(ids) for ids, _ in rows), "tokens an epoch", flush=True)
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(args.base, dtype=torch.bfloat16),
        LoraConfig(r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    inner = model.get_base_model()
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=args.learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps = args.epochs * -(-len(rows) // args.batch)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) / 15, 1, 2.5 * (1 - s / steps)))
    for epoch in range(args.epochs):
        losses = []
        for ids, labels in batches(rows, args.batch):
            wanted = labels[:, 1:] != -100
            with torch.autocast("cpu", torch.bfloat16):
                logits = inner.lm_head(hidden_states(inner.model, ids[:, :-1], wanted))
            loss = torch.nn.functional.cross_entropy(logits.float(), labels[:, 1:][wanted])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(
            f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}, {time.process_time():.0f} core-seconds",
            flush=True,
        )
    model.half().save_pretrained(args.out)


if __name__ == "__main__":
    main()
