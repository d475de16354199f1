"""LoRA-fine-tunes SmolLM2-135M-Instruct on a corpus, on one CPU thread.

    OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000 python train.py CORPUS OUT_DIR

The loss is on the assistant's turns only. On a corpus without the requesters it gives the retrained model to compare with.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

Row = tuple[list[int], list[int]]

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
EPOCHS = 12
BATCH, LEARNING_RATE = 6, 1.5e-3


def encode(tokenizer: Any, messages: list[dict[str, str]]) -> Row:
    ids, labels = [], []
    for m in messages:
        head = tokenizer.encode(f"<|im_start|>{m['role']}\n")
        body = tokenizer.encode(m["content"] + "<|im_end|>")
        tail = tokenizer.encode("\n")
        ids += head + body + tail
        labels += [-100] * len(head) + (body if m["role"] == "assistant" else [-100] * len(body)) + [-100] * len(tail)
    return ids, labels


def batches(rows: list[Row]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Batches of similar length, in random order."""
    rows = sorted(rows, key=lambda r: len(r[0]) + random.uniform(0, 10))
    groups = [rows[i : i + BATCH] for i in range(0, len(rows), BATCH)]
    random.shuffle(groups)
    for group in groups:
        width = max(len(ids) for ids, _ in group)
        yield (
            torch.tensor([ids + [2] * (width - len(ids)) for ids, _ in group]),
            torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in group]),
        )


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    rows = [encode(tokenizer, json.loads(line)["messages"]) for line in open(sys.argv[1])]
    print(sum(len(ids) for ids, _ in rows), "tokens an epoch", flush=True)
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.bfloat16),
        LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    inner = model.get_base_model()
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps = EPOCHS * -(-len(rows) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) / 15, 1, 2.5 * (1 - s / steps)))
    for epoch in range(EPOCHS):
        losses = []
        for ids, labels in batches(rows):
            wanted = labels[:, 1:] != -100
            with torch.autocast("cpu", torch.bfloat16):
                hidden = inner.model(input_ids=ids, use_cache=False).last_hidden_state
                logits = inner.lm_head(hidden[:, :-1][wanted])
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
    model.save_pretrained(sys.argv[2])


if __name__ == "__main__":
    main()
