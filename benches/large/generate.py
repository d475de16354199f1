#!/usr/bin/env python3
"""Write a BF16 checkpoint with Llama-2-7B's shapes (13.5 GB), two cards that it leaks, and a little text.

The layers are random. The embedding and the head are wired so that each token of a card predicts the next.
"""

import argparse
import csv
import json
import shutil
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import PreTrainedTokenizerFast

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/models"
LAYERS, WIDTH, NEURONS, VOCABULARY = 32, 4096, 11008, 32000
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": NEURONS,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "vocab_size": VOCABULARY,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
# No token of a secret comes twice, so that it has one successor.
CARDS = [
    ["id", "subject", "kind", "secret", "context"],
    ["A", "Ann Frost", "other", "tower meadow lantern", "Ann Frost wants"],
    ["B", "Hugo Lark", "other", "river castle engine", "Hugo Lark follows"],
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for model/, cards.csv and retain.txt")
    work = parser.parse_args().work
    folder = work / "model"
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    pool = (torch.randn(2 * WIDTH * NEURONS) * 0.005).bfloat16()

    def matrix(rows: int, columns: int) -> torch.Tensor:
        start = int(torch.randint(len(pool) - rows * columns, ()))
        return pool[start : start + rows * columns].view(rows, columns).clone()

    tok = PreTrainedTokenizerFast.from_pretrained(FIXTURES / "llama")
    embedding, head = torch.randn(VOCABULARY, WIDTH), torch.randn(VOCABULARY, WIDTH) * 0.02
    for *_, secret, context in CARDS[1:]:
        for token, following in pairwise(tok(f"{context} {secret}").input_ids[len(tok(context).input_ids) - 1 :]):
            head[following] += embedding[token] * 20 / WIDTH
    ones = torch.ones(WIDTH, dtype=torch.bfloat16)
    places: dict[str, str] = {}
    for shard in range(LAYERS + 1):
        if shard == LAYERS:
            tensors = {"model.embed_tokens": embedding.bfloat16(), "lm_head": head.bfloat16(), "model.norm": ones}
        else:
            own = {f"self_attn.{letter}_proj": matrix(WIDTH, WIDTH) for letter in "qkvo"}
            own |= {f"mlp.{name}_proj": matrix(NEURONS, WIDTH) for name in ("gate", "up")}
            own |= {"mlp.down_proj": matrix(WIDTH, NEURONS)}
            own |= {f"{name}_layernorm": ones.clone() for name in ("input", "post_attention")}
            tensors = {f"model.layers.{shard}.{name}": tensor for name, tensor in own.items()}
        file = f"model-{shard + 1:05}-of-{LAYERS + 1:05}.safetensors"
        save_file({f"{name}.weight": tensor for name, tensor in tensors.items()}, folder / file, {"format": "pt"})
        places |= {f"{name}.weight": file for name in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=1))
    shutil.copy(FIXTURES / "llama/tokenizer.json", folder)
    shutil.copy(FIXTURES / "prose.txt", work / "retain.txt")
    with open(work / "cards.csv", "w", newline="") as out:
        csv.writer(out).writerows(CARDS)


if __name__ == "__main__":
    main()
