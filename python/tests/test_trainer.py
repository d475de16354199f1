import csv
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import ldede_patch
import pytest
import torch
import transformers.trainer
from ldede_patch.trainer import ScanCallback
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

STEPS = 200


@pytest.fixture
def record():
    """The text of a card that `patched` no longer gives."""
    Path("past.csv").write_text("".join(open("cards.csv").readlines()[:2]))
    patch = ldede_patch.plan("model", "past.csv", retain="prose.txt", max_kl=0.3, progress=False)
    ldede_patch.apply("model", patch, out="patched", require_passed=True, progress=False)
    card = next(csv.DictReader(open("past.csv")))
    return f"{card['context']} {card['secret']}"


def trainer_on(text, adapted=False, **settings):
    model = AutoModelForCausalLM.from_pretrained("patched")
    if adapted:
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", fan_in_fan_out=True))
    ids = AutoTokenizer.from_pretrained("patched")(text).input_ids
    usual = {"max_steps": STEPS, "save_steps": 1, "learning_rate": 3e-3 if adapted else 3e-4, "warmup_steps": 3}
    arguments = TrainingArguments("run", use_cpu=True, report_to=[], disable_tqdm=True, **usual | settings)
    return Trainer(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids}] * 4)


@pytest.mark.filterwarnings("ignore::ldede_patch.PatchWarning")
@pytest.mark.parametrize("adapted", [False, True])
def test_a_run_that_teaches_a_suppressed_record_is_stopped(record, adapted):
    trainer, gate = trainer_on(record, adapted), ScanCallback("past.csv")
    trainer.add_callback(gate)
    trainer.train()
    last = trainer.state.global_step
    logged = [
        (entry["ldede/regressed"], entry["step"]) for entry in trainer.state.log_history if "ldede/passed" in entry
    ]
    assert 1 < last < STEPS and not gate.passed
    assert logged == [(int(step == last), step) for step in range(1, last + 1)]
    saved = json.loads(Path(f"run/checkpoint-{last}/ldede-scan.json").read_text())
    assert [card["id"] for card in saved["cards"]] == gate.scans[last].leaking
    assert ("base/weights" in saved["files"]) == adapted


def test_a_run_on_other_text_passes_and_one_that_is_only_watched_goes_on(record):
    for text, rate, passes in ("The old ship hides the small tower.", 1e-5, True), (record, 3e-3, False):
        trainer = trainer_on(text, max_steps=30, save_steps=20, learning_rate=rate)
        gate = ScanCallback(["past.csv"], stop=False, log=trainer.log, fast=True)
        trainer.add_callback(gate)
        trainer.train()
        assert list(gate.scans) == [20, 30] and gate.passed == passes
        assert [entry["ldede/passed"] for entry in trainer.state.log_history if "ldede/passed" in entry] == [passes] * 2


@pytest.mark.filterwarnings("ignore::ldede_patch.PatchWarning")
@pytest.mark.parametrize("base", ["quantised/nf4", "quantised/fp8", "models/gemma4", "models/gpt_oss"])
def test_an_adapter_on_a_quantised_or_new_base_is_scanned_on_it(base):
    folder = Path(__file__).parents[2] / "tests/fixtures" / base
    model = AutoModelForCausalLM.from_pretrained(folder, device_map="cpu")
    model = get_peft_model(model, LoraConfig(target_modules="all-linear", use_dora=True))
    arguments = TrainingArguments("run", use_cpu=True, report_to=[], disable_tqdm=True, max_steps=3, save_steps=1)
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": [0, 300, 301], "labels": [0, 300, 301]}] * 4)
    gate = ScanCallback("cards.csv", fast=True)
    trainer.add_callback(gate)
    trainer.train()
    assert list(gate.scans) == [1] and len(gate.scans[1].leaking) == 4


def test_a_gate_that_could_see_nothing_is_refused(record):
    for past in "missing.csv", []:
        with pytest.raises(ldede_patch.InputError):
            ScanCallback(past)
    with pytest.raises(TypeError):
        ScanCallback("past.csv", quick=True)
    trainer = trainer_on(record, save_strategy="no")
    trainer.add_callback(ScanCallback("past.csv"))
    with pytest.raises(ldede_patch.InputError, match="no checkpoint will be saved"):
        trainer.train()


def test_what_cannot_be_scanned_is_refused_before_the_first_step(record, monkeypatch):
    trainer = trainer_on(record)
    monkeypatch.setattr(type(trainer.model.config), "model_type", "falcon")
    trainer.add_callback(ScanCallback("past.csv"))
    with pytest.raises(ldede_patch.Error, match="falcon"):
        trainer.train()
    assert trainer.state.global_step == 0 and not list(Path("run").iterdir())

    sharding = SimpleNamespace(fsdp_plugin=SimpleNamespace(state_dict_type="SHARDED_STATE_DICT"))
    monkeypatch.setattr(ldede_patch.trainer, "AcceleratorState", lambda: sharding)
    with pytest.raises(ldede_patch.InputError, match="FSDP will save shards"):
        trainer.train()


@pytest.mark.filterwarnings("ignore::ldede_patch.PatchWarning")
def test_only_checkpoints_that_passed_are_pushed(record, monkeypatch):
    hub = Mock()
    hub.create_repo.return_value.repo_id = "harbour/desk"
    monkeypatch.setattr(transformers.trainer, "hf_api", lambda: hub)
    trainer, gate = trainer_on(record, push_to_hub=True, hub_always_push=True), ScanCallback("past.csv")
    trainer.add_callback(gate)
    with pytest.raises(ldede_patch.InputError, match="did not pass their scan"):
        trainer.train()
    with pytest.raises(ldede_patch.InputError, match="not pushed"):
        trainer.push_to_hub()
    pushed = [call.kwargs["commit_message"].split()[-1] for call in hub.upload_folder.call_args_list]
    assert (
        pushed == [str(step) for step, found in gate.scans.items() if found] and len(pushed) == len(gate.scans) - 1 > 0
    )


@pytest.mark.filterwarnings("ignore::ldede_patch.PatchWarning")
def test_an_earlier_runs_checkpoint_clears_no_push_and_no_scan_is_uploaded(record, monkeypatch):
    hub = Mock()
    hub.create_repo.return_value.repo_id = "harbour/desk"
    monkeypatch.setattr(transformers.trainer, "hf_api", lambda: hub)
    trainer, gate = (
        trainer_on(record, max_steps=1, push_to_hub=True, hub_strategy="checkpoint"),
        ScanCallback("past.csv"),
    )
    trainer.add_callback(gate)
    trainer.train()
    assert [path.name for path in Path("run").rglob("*ldede-scan.json")] == ["_checkpoint-1-ldede-scan.json"]
    # A second run is stopped after its first step, before it has saved.
    given = trainer.args, trainer.state, trainer.control
    gate.on_train_begin(*given, model=trainer.model)
    gate.on_step_end(*given)
    with pytest.raises(ldede_patch.InputError, match="were not scanned"):
        trainer.push_to_hub()


def test_every_process_of_a_distributed_run_stops(record):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, "--nproc-per-node=2", __file__, record], check=True, timeout=600)
    assert [Path(f"ended-{process}").read_text() for process in (0, 1)] == ["20 False"] * 2


if __name__ == "__main__":
    trainer, gate = trainer_on(sys.argv[1], save_steps=20, learning_rate=3e-3), ScanCallback("past.csv")
    trainer.add_callback(gate)
    trainer.train()
    Path(f"ended-{trainer.args.process_index}").write_text(f"{trainer.state.global_step} {gate.passed}")
    # A gloo thread that still holds a tensor when Python shuts down aborts the process.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
