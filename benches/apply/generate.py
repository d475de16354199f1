"""Write a 4 GiB sharded BF16 checkpoint, and rank-32 patches for it.

usage: generate.py DIR    (needs torch and safetensors)

`sparse.safetensors.index.json` adds zero-filled sparse shards, for ten times the untouched bytes.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save, save_file

SIDE, RANK, SHARDS, PER_SHARD = 4096, 32, 8, 16
SIZE = 2 * SIDE * SIDE
# One tensor in this many is edited.
PATCHES = {"small": 32, "quarter": 4}
SPARSE_SHARDS, PER_SPARSE_SHARD = 9, 124


def digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.view(torch.uint8).numpy().data).hexdigest()


def checkpoint_digest(digests: dict[str, str]) -> str:
    lines = (f"{n}\tBF16\t{SIDE},{SIDE}\t{d}\n" for n, d in sorted(digests.items()))
    return "sha256:" + hashlib.sha256("".join(lines).encode()).hexdigest()


def write_sparse(path: Path, names: list[str]) -> None:
    layout = {"dtype": "BF16", "shape": [SIDE, SIDE]}
    header = {name: layout | {"data_offsets": [i * SIZE, (i + 1) * SIZE]} for i, name in enumerate(names)}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + len(names) * SIZE)


def write_patch(path: Path, before: dict[str, str], edits: dict[str, Any]) -> None:
    deltas = save({f"{n}.{s}": e[s] for n, e in edits.items() for s in ("left", "right")})
    path.with_suffix(".deltas").write_bytes(deltas)
    after = before | {name: edit["after"] for name, edit in edits.items()}
    document = {
        "format": "ldede-patch/1",
        "id": hashlib.sha256(path.name.encode()).hexdigest()[:32],
        "model": {
            "before": checkpoint_digest(before),
            "after": checkpoint_digest(after),
        },
        "deltas": {
            "file": path.with_suffix(".deltas").name,
            "sha256": "sha256:" + hashlib.sha256(deltas).hexdigest(),
        },
        "edits": [
            {
                "tensor": name,
                "dtype": "BF16",
                "shape": [SIDE, SIDE],
                "before": "sha256:" + before[name],
                "after": "sha256:" + after[name],
                "low_rank": {"left": f"{name}.left", "right": f"{name}.right"},
            }
            for name in edits
        ],
    }
    path.write_text(json.dumps(document))


def main(root: Path) -> None:
    torch.manual_seed(0)
    model = root / "model"
    model.mkdir(parents=True)
    noise = (torch.randn(SIDE * SIDE + SHARDS * PER_SHARD) * 0.02).bfloat16()
    before, index, edits = {}, {}, {}
    for shard in range(SHARDS):
        file, tensors = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors", {}
        for layer in range(shard * PER_SHARD, (shard + 1) * PER_SHARD):
            name = f"layers.{layer}.weight"
            tensors[name] = noise[layer : layer + SIDE * SIDE].view(SIDE, SIDE).clone()
            before[name], index[name] = digest(tensors[name]), file
            if layer % min(PATCHES.values()) == 0:
                # Small multiples of a power of two sum exactly, whatever order matmul takes.
                left, right = torch.randint(-15, 16, (2, SIDE, RANK)) / 1024
                new = tensors[name].double() + (left @ right.T).double()
                after = digest(new.float().bfloat16())
                edits[layer] = (
                    name,
                    {
                        "left": left.clone(),
                        "right": right.T.contiguous(),
                        "after": after,
                    },
                )
        save_file(tensors, model / file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    chosen = {
        patch: dict(edit for layer, edit in edits.items() if layer % every == 0) for patch, every in PATCHES.items()
    }
    for patch, some in chosen.items():
        write_patch(root / f"{patch}.yaml", before, some)

    (model / "sparse").mkdir()
    zeros = hashlib.sha256(bytes(SIZE)).hexdigest()
    for shard in range(SPARSE_SHARDS):
        names = [f"zeros.{shard}.{i}" for i in range(PER_SPARSE_SHARD)]
        write_sparse(model / f"sparse/{shard}.safetensors", names)
        before |= dict.fromkeys(names, zeros)
        index |= dict.fromkeys(names, f"sparse/{shard}.safetensors")
    (model / "sparse.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    write_patch(root / "sparse.yaml", before, chosen["small"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
