#!/usr/bin/env python3
"""PyTorch's side of gpu.py: does each line of stdin as a task, and prints what benches/speed/main.rs would."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "speed"))
from engine import DEVICE, forward_and_backward, generate, timed  # noqa: E402


def main() -> None:
    tok = AutoTokenizer.from_pretrained(sys.argv[1])
    tok.pad_token = tok.eos_token
    # Each side multiplies in the stored type on a GPU, and in F32 on the CPU.
    model: Any = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32 if DEVICE == "cpu" else "auto")
    model.to(DEVICE).eval().requires_grad_(False)

    def do(task: dict[str, Any]) -> Any:
        if "generate" in task:
            return generate(model, tok, **task["generate"])
        return forward_and_backward(model, torch.tensor([row for row, _ in task["pass"]], device=DEVICE))

    for line in sys.stdin:
        seconds, result = timed(partial(do, json.loads(line)))
        print(f"\n[{seconds:.6f}, {json.dumps([result, None])}]", flush=True)


if __name__ == "__main__":
    main()
