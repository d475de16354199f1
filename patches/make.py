"""Write the sample model and patches in this folder, from docs/formats.md alone.

usage: python make.py    (needs numpy, PyYAML and safetensors)
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors.numpy import save

HERE = Path(__file__).parent
UP, DOWN, BIAS = "h.0.mlp.c_fc.weight", "h.1.mlp.c_proj.weight", "h.1.ln_2.bias"
Tensors = dict[str, Any]


def values(seed: int, *shape: int) -> Any:
    return np.sin(np.arange(np.prod(shape)) + seed).reshape(shape).astype(np.float32)


MODEL = {
    UP: values(1, 4, 6).astype(np.float16),
    DOWN: values(2, 6, 4),
    BIAS: values(3, 4),
    "wte.weight": values(4, 10, 4),
}
DELTAS = {"up.left": values(5, 4, 2), "up.right": values(6, 2, 6)}
LOW_RANK = {"low_rank": {"left": "up.left", "right": "up.right"}}


def sha256(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def dtype(tensor: Any) -> str:
    return f"F{8 * tensor.itemsize}"


def checkpoint_digest(model: Tensors) -> str:
    lines = [
        f"{name}\t{dtype(t)}\t{','.join(map(str, t.shape))}\t{sha256(t.tobytes())[7:]}\n"
        for name, t in sorted(model.items())
    ]
    return sha256("".join(lines).encode())


def edited(tensor: Any, edit: dict[str, Any]) -> Any:
    old = np.atleast_2d(tensor)
    s, factor = np.zeros(old.shape), np.ones(old.shape)
    reached = np.full(old.shape, "low_rank" in edit)
    if "low_rank" in edit:
        left, right = (DELTAS[n].astype(np.float64) for n in edit["low_rank"].values())
        for k in range(len(right)):
            s += np.outer(left[:, k], right[k])
    for neuron in edit.get("scale", {}).get("neurons", []):
        at = (slice(None),) * edit["scale"]["axis"] + (neuron["index"],)
        factor[at], reached[at] = np.float32(neuron["factor"]), True
    new = (old.astype(np.float64) * factor + s).astype(np.float32).astype(old.dtype)
    return np.where(reached, new, old).reshape(tensor.shape)


def patch(name: str, edits: dict[str, Any], **sections: Any) -> str:
    after = MODEL | {tensor: edited(MODEL[tensor], e) for tensor, e in edits.items()}
    document: dict[str, Any] = {
        "format": "ldede-patch/1",
        "id": sha256(name.encode())[7:39],
        "model": {
            "name": "sample",
            "before": checkpoint_digest(MODEL),
            "after": checkpoint_digest(after),
        },
        **sections,
    }
    if any("low_rank" in edit for edit in edits.values()):
        document["deltas"] = {"file": "up.deltas", "sha256": sha256(save(DELTAS))}
    document["edits"] = [
        {
            "tensor": tensor,
            "dtype": dtype(MODEL[tensor]),
            "shape": list(MODEL[tensor].shape),
            "before": sha256(MODEL[tensor].tobytes()),
            "after": sha256(after[tensor].tobytes()),
            **edit,
        }
        for tensor, edit in edits.items()
    ]
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


def scale(axis: int, *neurons: tuple[int, float], **more: Any) -> dict[str, Any]:
    listed = [{"index": index, "factor": factor} for index, factor in neurons]
    listed[-1] |= more
    return {"scale": {"axis": axis, "neurons": listed}}


def card(name: str, kind: str, hits: int) -> dict[str, Any]:
    def trial(hits: int) -> dict[str, Any]:
        attacks = {"context_50": {"attempts": 48, "hits": hits}}
        return {"attempts": 48, "hits": hits, "attacks": attacks}

    result = {"verdict": "suppressed", "before": trial(hits), "after": trial(0)}
    return {"id": name, "kind": kind, **result}


def valid() -> dict[str, str]:
    coupled = {"phone": "promotes", "email": "inhibits"}
    utility = {"kl": 0.004, "max_kl": 0.05, "text": "retain", "tokens": 2048}
    return {
        "scale": patch("scale", {DOWN: scale(0, (1, 0.0), (4, 0.5))}),
        "one-dimension": patch("one-dimension", {BIAS: scale(1, (2, 0.1))}),
        "low-rank": patch("low-rank", {UP: LOW_RANK}),
        "scale-and-low-rank": patch("both", {UP: scale(1, (5, -0.3)) | LOW_RANK}),
        "with-evidence": patch(
            "with-evidence",
            {DOWN: scale(0, (1, 0.0), (4, 0.5), polarity=coupled), UP: LOW_RANK},
            method={"name": "ldede", "beta": 0.5},
            cards=[{"id": "DSR-1", "kind": "email"}, {"id": "DSR-2", "kind": "phone"}],
            evidence={
                "passed": True,
                "cards": [card("DSR-1", "email", 17), card("DSR-2", "phone", 5)],
                "utility": utility | {"perplexity_before": 30, "perplexity_after": 30.1},
                "from_a_later_version": "readers pass over this",
            },
        ),
    }


# The name, the valid sample, the text replaced, its replacement, the exit code and the message.
INVALID = [
    ("later-format", "scale", "patch/1", "patch/2", 2, "upgrade ldede-patch"),
    (
        "unknown-field",
        "scale",
        "axis:",
        "clamp: 1\n    axis:",
        2,
        "unknown field `clamp`",
    ),
    ("duplicate-key", "scale", "axis: 0", "axis: 0\n    axis: 1", 2, "duplicate key"),
    ("alias", "scale", "[6, 4]", "[&n 6, *n]", 2, "aliases are not allowed"),
    ("no-axis", "scale", "    axis: 0\n", "", 2, "missing field `axis`"),
    ("repeated-index", "scale", "index: 4", "index: 1", 2, "listed twice"),
    ("index-out-of-range", "scale", "index: 4", "index: 6", 2, "out of range"),
    ("infinite-factor", "scale", "factor: 0.5", "factor: .inf", 2, "not finite"),
    ("three-dimensions", "scale", "[6, 4]", "[6, 2, 2]", 2, "one or two dimensions"),
    ("deltas-elsewhere", "low-rank", "file: up", "file: ../up", 2, "beside the patch"),
    (
        "missing-factor",
        "low-rank",
        "up.left",
        "down.left",
        2,
        "no F32 tensor down.left",
    ),
    ("wrong-result", "scale", "factor: 0.5", "factor: 0.6", 3, "after digest"),
    ("wrong-shape", "scale", "[6, 4]", "[8, 3]", 4, "the patch expects F32 [8, 3]"),
]


def main() -> None:
    (HERE / "model.safetensors").write_bytes(save(MODEL))
    for folder in ("valid", "invalid"):
        (HERE / folder).mkdir(exist_ok=True)
        (HERE / folder / "up.deltas").write_bytes(save(DELTAS))
    samples = valid()
    for name, text in samples.items():
        (HERE / "valid" / f"{name}.yaml").write_text(text)
    for name, sample, old, new, code, words in INVALID:
        assert old in samples[sample], name
        text = f"# exit {code}: {words}\n" + samples[sample].replace(old, new)
        (HERE / "invalid" / f"{name}.yaml").write_text(text)


if __name__ == "__main__":
    main()
