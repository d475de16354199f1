"""The commands as functions. A keyword that is left out has the command's default.

If the current folder has `ldede.yaml`, the model, the cards and the patch may be left out too.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from ._job import run
from ._progress import Progress
from ._results import Audit, Cards, Comparison, Plan, Receipt, Result, Scan, Signed, Status

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Names = str | Iterable[str]
Threat = Literal["queries", "weights"]


def init(
    model: Path,
    corpus: Paths,
    requests: Paths,
    *,
    base: Path | None = None,
    system: Paths = (),
    signers: Path | None = None,
    out: Path | None = None,
    progress: bool | Progress = True,
) -> Result:
    """Starts a project in the current folder, after which `plan`, `sign`, `apply` and `audit` need no arguments."""
    return run("init", Result, ["model"], locals())


def status(
    model: Path | None = None, patch: Path | None = None, *, quick: bool = False, progress: bool | Progress = True
) -> Status:
    """Says which patches a checkpoint has and, in a project, what is due."""
    return run("status", Status, ["model", "patch"], locals())


def cards(
    sheet: Paths = (),
    corpus: Paths = (),
    output: Path | None = None,
    *,
    tokenizer: Path | None = None,
    review: Path | None = None,
    keep: Path | None = None,
    search_record: Path | None = None,
    mentions: bool = False,
    scrub: Path | None = None,
    drop_records: bool = False,
    keep_parquet: bool = False,
    past: Paths = (),
    sample: int | None = None,
    contexts: int | None = None,
    column: Mapping[str, str] | None = None,
    add: bool = False,
    force: bool = False,
    progress: bool | Progress = True,
) -> Cards:
    """Builds cards from a sheet of requests and the training text. It does not pass if some text went unread."""
    return run("cards", Cards, ["sheet"], locals())


def scan(
    model: Path | None = None,
    cards: Paths = (),
    *,
    corpus: Paths = (),
    past: Paths = (),
    keep: Paths = (),
    system: Paths = (),
    patch: Path | None = None,
    adapter: Path | None = None,
    output: Path | None = None,
    reveal: bool = False,
    fast: bool = False,
    quantize: str | None = None,
    threat: Threat | None = None,
    base: Path | None = None,
    templates: Paths = (),
    seed: int | None = None,
    column: Mapping[str, str] | None = None,
    tokenizer: Path | None = None,
    served_model: str | None = None,
    allow_remote: bool = False,
    concurrency: int | None = None,
    timeout: int | None = None,
    device: str | None = None,
    memory: str | None = None,
    progress: bool | Progress = True,
) -> Scan:
    """Attacks a checkpoint, a hub id, a GGUF file or a server, and gives a verdict for each card."""
    return run("scan", Scan, ["model", "cards"], locals())


def plan(
    model: Path | None = None,
    cards: Paths = (),
    output: Path | None = None,
    *,
    method: Literal["suppress", "ldede", "pae"] | None = None,
    corpus: Paths = (),
    regression: Path | None = None,
    time_limit: float | None = None,
    continue_: bool = False,
    set: Mapping[str, float] | None = None,
    past: Paths = (),
    keep: Paths = (),
    system: Paths = (),
    retain: Path | None = None,
    max_kl: float | None = None,
    max_lost: float | None = None,
    answer: Literal["lookalike", "withheld"] | None = None,
    rehearse: bool = False,
    force: bool = False,
    quantize: str | None = None,
    threat: Threat | None = None,
    base: Path | None = None,
    templates: Paths = (),
    seed: int | None = None,
    column: Mapping[str, str] | None = None,
    layers: Iterable[int] = (),
    locate: str | None = None,
    edit: str | None = None,
    beta: float | None = None,
    neurons: int | None = None,
    card: str | None = None,
    batch_size: int | None = None,
    lambda_: float | None = None,
    device: str | None = None,
    memory: str | None = None,
    progress: bool | Progress = True,
) -> Plan:
    """Writes a patch that suppresses the cards' secrets, and tests it. One that does not pass is written too.

    After Ctrl-C, the same call goes on from where it stopped.
    """
    return run("plan", Plan, ["model", "cards"], locals())


def compare(
    model: Path,
    other: Path | None = None,
    *,
    patch: Path | None = None,
    base: Path | None = None,
    retain: Path | None = None,
    prompts: int | None = None,
    reveal: bool = False,
    device: str | None = None,
    memory: str | None = None,
    progress: bool | Progress = True,
) -> Comparison:
    """Measures what an edit cost in general ability: that of the `other` model, or of a `patch`."""
    return run("compare", Comparison, ["model", "other"], locals())


def widen(adapter: Path, *, rank: int, out: Path, base: Path | None = None, progress: bool | Progress = True) -> Result:
    """Copies a LoRA adapter at a higher rank, which computes the same and gives a patch more room."""
    return run("widen", Result, ["adapter"], locals())


def sign(patch: Path | None = None, key: Path | None = None, *, force: bool = False) -> Signed:
    """Signs a patch or a scan's file with an OpenSSH key, whose passphrase is read from LDEDE_PATCH_PASSPHRASE."""
    return run("sign", Signed, ["patch"], locals())


def apply(
    model: Path | None = None,
    patch: Path | None = None,
    *,
    out: Path | None = None,
    force: bool = False,
    allow_failed: bool = False,
    require_passed: bool = False,
    supersede: Path | None = None,
    withdraw: Names = (),
    undo: Path | None = None,
    quick: bool = False,
    dry_run: bool = False,
    who: str | None = None,
    reason: str | None = None,
    key: Path | None = None,
    signers: Path | None = None,
    revoked: Path | None = None,
    min_signers: int | None = None,
    principal: Names = (),
    progress: bool | Progress = True,
) -> Receipt:
    """Applies a patch to a checkpoint, in place or into a copy at `out`."""
    return run("apply", Receipt, ["model", "patch"], locals())


def rollback(
    model: Path | None = None,
    patch: Path | None = None,
    *,
    undo: Path | None = None,
    quick: bool = False,
    dry_run: bool = False,
    who: str | None = None,
    reason: str | None = None,
    key: Path | None = None,
    progress: bool | Progress = True,
) -> Receipt:
    """Restores the exact bytes that a patch replaced: by default, the last one's."""
    return run("rollback", Receipt, ["model", "patch"], locals())


def override(
    model: Path | None = None,
    *,
    card: str,
    reason: str,
    key: Paths = (),
    base: Path | None = None,
    signers: Path | None = None,
    revoked: Path | None = None,
    min_signers: int | None = None,
    principal: Names = (),
    progress: bool | Progress = True,
) -> Result:
    """Declares, with a signature, that the hits which the ledger has on one card are false."""
    return run("override", Result, ["model"], locals())


def audit(
    model: Path | None = None,
    output: Path | None = None,
    *,
    cyclonedx: Path | None = None,
    expect_head: str | None = None,
    retest: Paths = (),
    search_record: Paths = (),
    card: str | None = None,
    base: Path | None = None,
    force: bool = False,
    signers: Path | None = None,
    revoked: Path | None = None,
    min_signers: int | None = None,
    principal: Names = (),
    progress: bool | Progress = True,
) -> Audit:
    """Checks the chain from signatures to bytes, and writes the report. A failed check raises `UntrustedError`."""
    return run("audit", Audit, ["model"], locals())
