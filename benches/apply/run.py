"""Time apply against resaving the model, and against the limit that the hardware sets.

usage: run.py LDEDE_PATCH DIR [ROUNDS]    (DIR is from generate.py; Linux only)

Each figure is the median of the rounds, with a warm page cache. Memory is the highest peak.
"""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
EDITED = {"small": 128 * MIB, "quarter": 1024 * MIB}


def measured(*command: str | Path) -> tuple[float, float]:
    """Seconds, and peak resident MB. A child's peak starts from this process's, so this stays small."""
    os.sync()
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def hash_file(path: Path) -> None:
    with path.open("rb") as file:
        hashlib.file_digest(file, "sha256")


def limit(root: Path, edited: int) -> float:
    """Hashing the files on all cores, then writing and syncing the edited bytes three times."""
    piece = os.urandom(MIB)
    os.sync()
    with tempfile.TemporaryDirectory(dir=root) as folder:
        start = time.perf_counter()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(hash_file, root.glob("model/*.safetensors")))
        for copy in "abc":
            with Path(folder, copy).open("wb", buffering=0) as file:
                file.writelines(piece for _ in range(edited // MIB))
                os.fsync(file.fileno())
        return time.perf_counter() - start


def main(binary: str, root: Path, rounds: int) -> None:
    results: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def apply(index: str, patch: str, *flags: str) -> None:
        model = root / f"model/{index}.safetensors.index.json"
        figures = measured(binary, "apply", model, root / f"{patch}.yaml", *flags)
        results[" ".join([patch, "apply", *flags])].append(figures)
        figures = measured(binary, "rollback", model, "--quick")
        results[f"{patch} rollback --quick"].append(figures)

    for path in root.glob("model/*.safetensors"):
        hash_file(path)
    for _ in range(rounds):
        for patch, edited in EDITED.items():
            resave = Path(__file__).with_name("resave.py")
            arguments = [resave, root / "model", root / f"{patch}.deltas"]
            seconds = float(subprocess.check_output([sys.executable, *arguments]))
            results[f"{patch} resave.py"].append((seconds, 0))
            results[f"{patch} limit"].append((limit(root, edited), 0))
            apply("model", patch)
            apply("model", patch, "--quick")
        apply("sparse", "sparse", "--quick")
        print({name: figures[-1] for name, figures in results.items()}, file=sys.stderr)
    # Once and last, since it pushes everything else out of the page cache.
    apply("sparse", "sparse")
    for name, figures in sorted(results.items()):
        times, peak = [t for t, _ in figures], max(memory for _, memory in figures)
        spread = f"({min(times):.2f} to {max(times):.2f})"
        memory = f"{peak:.0f} MB" if peak else ""
        print(f"{name:26} {statistics.median(times):6.2f} s {spread:18} {memory}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 3)
