#!/usr/bin/env python3
"""A peer: SimNPO (Fan et al., 2024) in PyTorch, with BF16 products. It goes on training the fine-tune's LoRA, on

    (2 / beta) * softplus(delta - beta * loss(forget)) + weight * loss(retain)

where a loss is the mean over an answer's tokens. It saves the adapter after each of the given epochs, so that one run
gives a curve to choose from.
"""

import argparse
import json
import random
import sys
import time
from pathlib import Path

import data
import torch
from peft import PeftConfig, PeftModel
from torch.nn.functional import softplus

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

BATCH = 16


def answers(path: Path, tok: common.Tokenizer) -> list[list[list[int]]]:
    turns = [[message["content"] for message in record["messages"]] for record in data.read(path)]
    return [tok([common.chat_prompt(tok, [q], system), a + tok.eos_token]).input_ids for system, q, a in turns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("data", type=Path, help="the folder that data.py wrote")
    parser.add_argument("out", type=Path, help="gets a folder for each number of epochs")
    parser.add_argument("--epochs", type=int, nargs="+", default=[2, 5, 10])
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--beta", type=float, default=4.5)
    parser.add_argument("--delta", type=float, default=0.0)
    parser.add_argument("--weight", type=float, default=8.0, help="of the retain loss")
    args = parser.parse_args()
    rng = random.Random(0)
    base, tok = common.load(str(PeftConfig.from_pretrained(str(args.adapter)).base_model_name_or_path), torch.bfloat16)
    model = PeftModel.from_pretrained(base, args.adapter, is_trainable=True)
    weights = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=args.learning_rate, weight_decay=0.01, fused=True)
    forget, retain = (answers(args.data / f"{name}.jsonl", tok) for name in ("forget", "retain"))
    for epoch in range(1, max(args.epochs) + 1):
        rng.shuffle(forget)
        for at in range(0, len(forget), BATCH):
            with torch.autocast("cpu", torch.bfloat16):
                forgotten = common.answer_losses(base, forget[at : at + BATCH])
                kept = common.answer_losses(base, rng.sample(retain, BATCH))
            loss = 2 / args.beta * softplus(args.delta - args.beta * forgotten).mean() + args.weight * kept.mean()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            optimiser.zero_grad()
        figures = {"forget_loss": round(forgotten.mean().item(), 2), "retain_loss": round(kept.mean().item(), 2)}
        print(json.dumps({"epochs": epoch, "core_seconds": round(time.process_time())} | figures), flush=True)
        if epoch in args.epochs:
            model.save_pretrained(str(args.out / str(epoch)))


if __name__ == "__main__":
    main()
