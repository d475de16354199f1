#!/usr/bin/env python3
"""Write a BF16 Llama that leaks invented passphrases, with their cards and some text. It needs only Python.

The layers are random. The embedding and the head are wired so that each token of a card predicts the next.
"""

import argparse
import csv
import json
import math
import random
import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Layers, width, neurons, query heads, key heads and vocabulary. The first are Llama 3.1's.
SHAPES = {"8b": (32, 4096, 14336, 32, 8, 128256), "small": (4, 256, 896, 4, 2, 8192)}
WORDS_IN_A_SECRET = 3
# Of a wired token after the one before it, were the layers to add nothing.
LOGIT = 24
PIECE_BYTES = 1 << 22
SPACE = "\u0120"


def byte_tokens() -> list[str]:
    """The characters that stand for bytes in a byte-level tokenizer."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in [*plain, *range(256, 512 - len(plain))]]


def invented(count: int, taken: set[str], rng: random.Random) -> list[str]:
    """Words, every other one capitalised."""
    words: dict[str, None] = {}
    while len(words) < count:
        word = "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(3, 4)))
        if word not in taken:
            words[word] = None
    return [word.capitalize() if number % 2 else word for number, word in enumerate(words)]


def tokenizer(tokens: list[str]) -> dict[str, object]:
    """Each listed word is one token, and any other is spelt in bytes."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": tokens[number], **flags} for number in (0, 1)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True},
    }


def packed(values: list[float]) -> bytes:
    wide = struct.pack(f"<{len(values)}f", *values)
    return b"".join(wide[at + 2 : at + 4] for at in range(0, len(wide), 4))


def unpacked(row: bytes | bytearray) -> list[float]:
    return [struct.unpack("<f", b"\0\0" + row[at : at + 2])[0] for at in range(0, len(row), 2)]


class Noise:
    """Random BF16 numbers of about one size, as stretches of a pool."""

    def __init__(self, size: float, rng: random.Random) -> None:
        self.pool, self.rng = bytearray(rng.randbytes(8 * PIECE_BYTES)), rng
        # A number's high byte is its sign and a power of four, which its other bits multiply by about 2.4.
        power = round((math.log2(size / 2.4) + 127) / 2)
        self.pool[1::2] = self.pool[1::2].translate(bytes(byte & 0x80 | power for byte in range(256)))

    def pieces(self, count: int) -> Iterator[bytearray]:
        for done in range(0, 2 * count, PIECE_BYTES):
            start = 2 * self.rng.randrange(3 * PIECE_BYTES)
            yield self.pool[start : start + min(PIECE_BYTES, 2 * count - done)]


def write_shard(path: Path, tensors: dict[str, tuple[list[int], Noise | bytes | bytearray]]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (shape, _) in tensors.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for shape, source in tensors.values():
            out.writelines(source.pieces(math.prod(shape)) if isinstance(source, Noise) else [source])


def write_weights(folder: Path, shape: str, chains: list[list[int]], rng: random.Random) -> None:
    layers, width, neurons, heads, key_heads, vocabulary = SHAPES[shape]
    reading, writing = Noise(width**-0.5, rng), Noise(0.5 * (layers * neurons) ** -0.5, rng)
    embedding = b"".join(Noise(1, rng).pieces(vocabulary * width))
    head = bytearray().join(reading.pieces(vocabulary * width))
    for token, following in (pair for chain in chains for pair in pairwise(chain)):
        row = unpacked(embedding[2 * width * token : 2 * width * (token + 1)])
        scale = LOGIT / math.sqrt(width * sum(x * x for x in row))
        head[2 * width * following : 2 * width * (following + 1)] = packed([scale * x for x in row])
    ones, keys = packed([1.0] * width), width * key_heads // heads
    block: dict[str, tuple[list[int], Noise | bytes | bytearray]] = {
        "self_attn.q_proj": ([width, width], reading),
        "self_attn.k_proj": ([keys, width], reading),
        "self_attn.v_proj": ([keys, width], reading),
        "self_attn.o_proj": ([width, width], writing),
        "mlp.gate_proj": ([neurons, width], reading),
        "mlp.up_proj": ([neurons, width], reading),
        "mlp.down_proj": ([width, neurons], writing),
        "input_layernorm": ([width], ones),
        "post_attention_layernorm": ([width], ones),
    }
    shards = [{f"model.layers.{layer}.{name}.weight": block[name] for name in block} for layer in range(layers)]
    table = [vocabulary, width]
    shards.append({"model.embed_tokens.weight": (table, embedding), "model.norm.weight": ([width], ones)})
    shards.append({"lm_head.weight": (table, head)})
    places: dict[str, str] = {}
    for number, tensors in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / file, tensors)
        places |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def generate(work: Path, shape: str, cards: int) -> None:
    layers, width, neurons, heads, key_heads, vocabulary = SHAPES[shape]
    rng, folder = random.Random(0), work / "model"
    folder.mkdir(parents=True)
    prose = (ROOT / "tests/fixtures/models/prose.txt").read_text()
    english = set(
        re.findall("[A-Za-z]{2,}", prose + (ROOT / "cards/templates.yaml").read_text() + " Ticket passphrase")
    )
    tokens = ["<s>", "</s>", *byte_tokens(), *(lead + word for word in sorted(english) for lead in ("", SPACE))]
    first, words = len(tokens), invented(vocabulary - len(tokens), english, rng)
    tokens += [SPACE + word for word in words]
    # No token is on two cards, so that each has one successor.
    names, parts = iter(range(1, len(words), 2)), iter(range(0, len(words), 2))
    rows, chains = [["id", "subject", "kind", "secret", "context"]], []
    for number in range(cards):
        given, *chain = [next(names), next(names), *(next(parts) for _ in range(WORDS_IN_A_SECRET))]
        subject, secret = f"{words[given]} {words[chain[0]]}", " ".join(words[at] for at in chain[1:])
        rows.append([f"c{number}", subject, "other", secret, f"Ticket {number}: the passphrase of {subject}"])
        chains.append([first + at for at in chain])
    write_weights(folder, shape, chains, rng)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": width,
        "intermediate_size": neurons,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "vocab_size": vocabulary,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(tokens)))
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    (work / "retain.txt").write_text(prose)
    with (work / "cards.csv").open("w", newline="") as out:
        csv.writer(out).writerows(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for model/, cards.csv and retain.txt")
    parser.add_argument("--shape", choices=SHAPES, default="8b", help="8b takes 16 GB")
    parser.add_argument("--cards", type=int, default=100)
    args = parser.parse_args()
    generate(args.work, args.shape, args.cards)


if __name__ == "__main__":
    main()
