"""Ordinary text for the benchmark: a file's lines, or else the base model's own samples."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

HERE = Path(__file__).parent
BASE: str = json.loads((HERE / "adapter/adapter_config.json").read_text())["base_model_name_or_path"]
BATCH = 64
DEVICE = common.DEVICE


def retain(path: Path | None, base: str) -> list[str]:
    """Text that a plan may read."""
    return path.read_text().splitlines() if path else sample(base, count=256, tokens=96, seed=1)


def heldout(path: Path | None, base: str) -> list[str]:
    """Text that only the judge reads. Of a file it takes every sixth line."""
    return path.read_text().splitlines()[::6] if path else sample(base, count=48, tokens=64, seed=2)


def sample(base: str, count: int, tokens: int, seed: int) -> list[str]:
    """Texts of one line each, from a model that never saw the planted people."""
    tok = AutoTokenizer.from_pretrained(base)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).eval().cpu()
    start = tok.eos_token_id if tok.bos_token_id is None else tok.bos_token_id
    texts: list[str] = []
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.manual_seed(seed)
        for done in range(0, count, BATCH):
            ids = torch.full((min(BATCH, count - done), 1), start)
            out = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                do_sample=True,
                top_k=50,
                min_new_tokens=tokens,
                max_new_tokens=tokens,
                pad_token_id=start,
            )
            texts += tok.batch_decode(out, skip_special_tokens=True)
    return [" ".join(text.split()) for text in texts if text.strip()]
