"""The usual way to edit a model: load, edit, save and sync every shard. Prints the seconds taken.

usage: resave.py MODEL_DIR DELTAS

Importing torch and deleting the copy are not timed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from safetensors.torch import load_file, save_file


def main(model: Path, deltas_path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=model.parent) as out:
        start = time.perf_counter()
        deltas = load_file(deltas_path)
        for shard in sorted(model.glob("*.safetensors")):
            tensors = load_file(shard)
            for name, weight in tensors.items():
                if f"{name}.left" in deltas:
                    change = deltas[f"{name}.left"] @ deltas[f"{name}.right"]
                    tensors[name] = change.add_(weight).to(weight.dtype)
            save_file(tensors, Path(out, shard.name))
            with Path(out, shard.name).open("rb") as saved:
                os.fsync(saved.fileno())
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
