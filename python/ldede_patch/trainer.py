"""A gate for transformers' `Trainer`, and so for TRL's trainers: more training can bring a suppressed secret back."""

import inspect
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import torch
from accelerate.state import AcceleratorState
from transformers import AutoTokenizer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from ._commands import Paths, scan
from ._errors import Error, InputError, IoError
from ._job import words
from ._results import Scan, Verdict

logger = logging.getLogger(__name__)
SCAN_FILE = "ldede-scan.json"


class ScanCallback(TrainerCallback):
    """Scans each checkpoint or adapter that is saved against the `past` cards, and logs the counts.

    With `stop`, training ends at the first scan that does not pass. Weights that have not passed are never pushed to
    the hub: the push raises an error. `log` also receives the counts: give it
    `trainer.log` to send them wherever the trainer reports. `base_model` is what an adapter is folded into, if that is
    not where the model was loaded from. The `options` are those of `ldede_patch.scan`.
    """

    def __init__(
        self,
        past: Paths,
        *,
        stop: bool = True,
        log: Callable[[dict[str, float]], object] | None = None,
        base_model: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.past, self.stop, self.log, self.base_model = words("past", past), stop, log, base_model
        self.options: dict[str, Any] = {"progress": False, **options}
        # A mistake is better found now than at the first checkpoint.
        inspect.signature(scan).bind("", past=(), adapter=None, output=None, **self.options)
        missing = [path for path in self.past if not os.path.exists(path)]
        if missing or not self.past:
            raise InputError(f"there are no cards at {missing[0]}" if missing else "past names no file of cards")
        self.scans: dict[int, Scan] = {}
        """By step, in every process."""
        self._last_step = 0
        self._earlier_runs: set[tuple[Path, int]] = set()

    @property
    def passed(self) -> bool:
        """Whether the weights that training ended with were scanned, and passed."""
        return bool(self.scans.get(self._last_step))

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: Any = None, **given: Any
    ) -> None:
        if args.save_strategy == "no":
            raise InputError("no checkpoint will be saved, so none can be scanned", ["set save_strategy"])
        if args.push_to_hub and not hasattr(TrainerCallback, "on_push_begin"):
            raise InputError("this transformers pushes a checkpoint before it can be scanned", ["upgrade it"])
        self.scans, self._earlier_runs = {}, weight_files(Path(args.output_dir or ""), "*/")
        on_first_process(lambda: self._rehearse(args, model, given.get("processing_class")), state)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._last_step = state.global_step

    def on_push_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: Any = None, **_: Any
    ) -> None:
        """A checkpoint is pushed before `on_save`, and only an error keeps it from going."""
        step, folder = self._last_step, checkpoint(args, self._last_step)
        # A checkpoint that an earlier run left at this step has other weights.
        if step and weight_files(folder) - self._earlier_runs:
            self.scans[step] = self._scan_once(args, step, model)
        if not self.passed:
            cause = "did not pass their scan" if step in self.scans else "were not scanned"
            raise InputError(f"the weights of step {step} {cause}, so they are not pushed")

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: Any = None, **_: Any
    ) -> None:
        step, folder = state.global_step, checkpoint(args, state.global_step)
        found = self.scans[step] = on_first_process(lambda: self._scan_once(args, step, model), state)
        counts: dict[str, float] = {f"ldede/{verdict}": found.counts.get(verdict, 0) for verdict in get_args(Verdict)}
        counts["ldede/passed"] = int(found.passed)
        if self.log:
            self.log(counts)
        else:
            state.log_history.append({**counts, "step": step})
        if state.is_world_process_zero:
            logger.log(logging.INFO if found else logging.WARNING, "%s: %r", folder, found)
        if self.stop and not found:
            control.should_training_stop = True

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.load_best_model_at_end and state.best_model_checkpoint:
            self._last_step = int(state.best_model_checkpoint.rpartition("-")[2])
        if self._last_step not in self.scans:
            logger.warning("the weights that training ended with were not scanned")

    def _scan_once(self, args: TrainingArguments, step: int, model: Any) -> Scan:
        if step in self.scans:
            return self.scans[step]
        folder = checkpoint(args, step)
        # A scan names the requests, so it stays out of a folder that is uploaded whole.
        is_uploaded = args.push_to_hub and args.hub_strategy in ("checkpoint", "all_checkpoints")
        output = folder.with_name(f"_{folder.name}-{SCAN_FILE}") if is_uploaded else folder / SCAN_FILE
        return self._scan(folder, model, output=output)

    def _scan(self, folder: Path, model: Any, **more: Any) -> Scan:
        origin = self.base_model or model.config.name_or_path
        options = {"past": self.past, **self.options, **more}
        if (folder / "adapter_config.json").exists():
            return scan(origin, adapter=folder, **options) if self.base_model else scan(folder, **options)
        # A trainer that was given no tokenizer saves none.
        if origin and not (folder / "tokenizer.json").exists():
            AutoTokenizer.from_pretrained(origin).save_pretrained(folder)
        return scan(folder, **options)

    def _rehearse(self, args: TrainingArguments, model: Any, tokenizer: Any) -> Scan:
        """Saves and scans the model as it is, so that one that cannot be scanned is refused before any training."""
        # A base that has the same weights would be refused, and only the errors matter.
        brief = {"fast": True, "threat": None, "base": None}
        if is_sharded_in_memory():
            return scan(self.base_model or model.config.name_or_path, **{"past": self.past, **self.options, **brief})
        Path(args.output_dir or "").mkdir(parents=True, exist_ok=True)
        # The hub is not sent names that begin with an underscore.
        with tempfile.TemporaryDirectory(prefix="_ldede-", dir=args.output_dir) as folder:
            model.save_pretrained(folder)
            if tokenizer is not None:
                tokenizer.save_pretrained(folder)
            return self._scan(Path(folder), model, **brief)


def checkpoint(args: TrainingArguments, step: int) -> Path:
    return Path(args.output_dir or "", f"{PREFIX_CHECKPOINT_DIR}-{step}")


def weight_files(folder: Path, within: str = "") -> set[tuple[Path, int]]:
    """Each with the time when it was written."""
    return {(path, path.stat().st_mtime_ns) for path in folder.glob(f"{within}*.safetensors")}


def is_sharded_in_memory() -> bool:
    """Whether FSDP or ZeRO-3 spreads the weights over the processes. It is an error if they are saved so too."""
    fsdp, deepspeed = (getattr(AcceleratorState(), name, None) for name in ("fsdp_plugin", "deepspeed_plugin"))
    if fsdp and "FULL_STATE_DICT" not in str(fsdp.state_dict_type):
        raise InputError("FSDP will save shards, which cannot be scanned", ["set state_dict_type to FULL_STATE_DICT"])
    is_zero3 = deepspeed is not None and deepspeed.zero_stage == 3
    if deepspeed is not None and is_zero3 and not deepspeed.zero3_save_16bit_model:
        hint = "set stage3_gather_16bit_weights_on_model_save"
        raise InputError("ZeRO-3 will save shards, which cannot be scanned", [hint])
    return bool(fsdp) or is_zero3


def on_first_process(work: Callable[[], Scan], state: TrainerState) -> Scan:
    """Gives every process the first one's result or error, so that none goes on training alone."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return work()
    shared: list[Any] = [None]
    if state.is_world_process_zero:
        try:
            shared[0] = work()
        except Exception as error:
            shared[0] = error if isinstance(error, Error) else IoError(str(error))
    torch.distributed.broadcast_object_list(shared, src=0)
    if isinstance(shared[0], Error):
        raise shared[0]
    return shared[0]
