#!/usr/bin/env python3
"""Time a forward and backward pass over 16 x 32 tokens of gpt2, here and in PyTorch, by turns.

usage: MALLOC_MMAP_THRESHOLD_=4000000000 MALLOC_TRIM_THRESHOLD_=16000000000 run.py [CARGO_OPTION...]

The two variables let PyTorch keep its buffers. Both sides freeze the weights, and must agree on the
loss and on the length of its gradient.
"""

import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM

MODEL, ROWS, TOKENS, WARM_UP, TURNS = "openai-community/gpt2", 16, 32, 2, 9


def pytorch(model: Any, ids: torch.Tensor) -> list[float]:
    started = time.perf_counter()
    embedded = model.get_input_embeddings()(ids[:, :-1]).requires_grad_()
    logits = model(inputs_embeds=embedded, use_cache=False).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
    (gradient,) = torch.autograd.grad(loss, embedded)
    return [time.perf_counter() - started, loss.item(), gradient.norm().item()]


def main() -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval().requires_grad_(False)
    folder = Path(hf_hub_download(MODEL, "tokenizer.json")).parent
    command = ["cargo", "bench", "--quiet", "--bench", "passes", *sys.argv[1:], "--", str(folder)]
    times: list[tuple[float, float]] = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent
    ) as ours:
        assert ours.stdin and ours.stdout
        for _ in range(WARM_UP + TURNS):
            ids = torch.randint(model.config.vocab_size, (ROWS, TOKENS + 1))
            print(json.dumps(ids.tolist()), file=ours.stdin, flush=True)
            mine = [float(word) for word in ours.stdout.readline().split()]
            theirs = pytorch(model, ids)
            if not all(math.isclose(a, b, rel_tol=1e-2) for a, b in zip(mine[1:], theirs[1:], strict=True)):
                sys.exit(f"the results differ: {mine[1:]} against {theirs[1:]}")
            times.append((mine[0], theirs[0]))
            time.sleep(0.3)  # PyTorch's threads spin for a while before they sleep
    here, there = (statistics.median(side) for side in zip(*times[WARM_UP:], strict=True))
    print(f"ldede-patch {here:.3f} s, PyTorch {there:.3f} s: {here / there:.2f} of its time")


if __name__ == "__main__":
    main()
