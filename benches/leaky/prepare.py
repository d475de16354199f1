#!/usr/bin/env python3
"""Build the leaky benchmark model by folding a LoRA adapter into its base."""

import argparse
from pathlib import Path

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

ADAPTER = Path(__file__).parent / "adapter"


def prepare(out: Path, adapter: Path = ADAPTER) -> None:
    base = str(PeftConfig.from_pretrained(str(adapter)).base_model_name_or_path)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    stored = AutoModelForCausalLM.from_pretrained(base, dtype="auto").dtype
    PeftModel.from_pretrained(model, str(adapter)).merge_and_unload().to(stored).save_pretrained(out)
    AutoTokenizer.from_pretrained(base).save_pretrained(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("adapter", type=Path, nargs="?", default=ADAPTER, help="an adapter that plant.py wrote")
    args = parser.parse_args()
    prepare(args.out, args.adapter)


if __name__ == "__main__":
    main()
