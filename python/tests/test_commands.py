import csv
import inspect
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import ldede_patch
import pytest

TINY = {"retain": "prose.txt", "max_kl": 0.3, "progress": False}


def test_the_whole_job_on_a_chat_model(fixtures):
    chat = fixtures / "chat"
    shutil.copytree(chat / "model", "chatty")
    weights = Path("chatty/model.safetensors").read_bytes()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("signers").write_text("dpo@example.com " + Path("key.pub").read_text())
    phones = [line for line in (chat / "requests.csv").read_text().splitlines(True) if "health" not in line]
    Path("requests.csv").write_text("".join(phones))

    cards = ldede_patch.cards("requests.csv", chat / "tickets.jsonl", search_record="search.json")
    assert cards.kinds == {"phone": 2} and set(cards.requests.values()) == {"found"}
    found = ldede_patch.scan("chatty", cards)
    assert not found and found.exit_code == 1 and found.counts == {"extractable": 2}
    patch = ldede_patch.plan("chatty", cards, "may.yaml", retain="prose.txt", max_kl=0.5)
    assert patch and patch.verdicts == dict.fromkeys(found.leaking, "suppressed") and 0 < patch.kl <= 0.5
    assert ldede_patch.compare("chatty", patch=patch, prompts=2).kl > 0

    with pytest.raises(ldede_patch.UntrustedError):
        ldede_patch.apply("chatty", patch, signers="signers")
    assert ldede_patch.sign(patch, "key").signatures == 1
    receipt = ldede_patch.apply("chatty", patch, signers="signers", require_passed=True, reason="--May requests")
    assert ldede_patch.scan("chatty", past=cards, output="retest.json")
    evidence = {"signers": "signers", "retest": "retest.json", "search_record": "search.json"}
    report = ldede_patch.audit("chatty", "report.html", expect_head=receipt.head, **evidence)
    assert report.conclusion == "consistent" and report.counts == {"suppressed": 2}
    assert "--May requests" in Path("report.html").read_text()

    assert ldede_patch.rollback("chatty").exposed == found.leaking
    assert Path("chatty/model.safetensors").read_bytes() == weights
    with pytest.raises(ldede_patch.UntrustedError) as failed:
        ldede_patch.audit("chatty", expect_head=receipt.head)
    assert failed.value.exit_code == 3 and failed.value.audit.conclusion == "failed" and failed.value.hints


def test_a_project_takes_a_few_lines(fixtures):
    chat = fixtures / "chat"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("signers").write_text("dpo@example.com " + Path("key.pub").read_text())
    Path("requests.csv").write_text("id,name,phone\nDSR-0,Zed Yarrow,555-010-9988\n")
    ldede_patch.init(chat / "model", chat / "tickets.jsonl", "requests.csv", signers="signers")
    assert ldede_patch.plan().id is None and ldede_patch.sign().path is None and not ldede_patch.apply().changed

    Path("requests.csv").write_text("id,name,phone\nDSR-1,Ann Birch,594-097-6890\n")
    assert ldede_patch.status().next == "plan"
    assert ldede_patch.plan(max_kl=0.6) and ldede_patch.sign() and ldede_patch.apply()
    assert ldede_patch.audit().requests == {"DSR-0": "not_found", "DSR-1": "suppressed"}
    assert ldede_patch.status().next is None


def test_the_module_and_the_command_give_the_same_patch_for_the_same_seed(command):
    ours = ldede_patch.plan("model", "cards.csv", "ours.yaml", seed=7, **TINY)
    theirs = command("plan model cards.csv -o theirs.yaml --seed 7 --retain prose.txt --max-kl 0.3")
    assert Path("ours.deltas").read_bytes() == Path("theirs.deltas").read_bytes()
    assert ours.json["evidence"] == theirs["evidence"]
    ldede_patch.plan("model", "cards.csv", "other.yaml", seed=8, **TINY)
    assert Path("ours.deltas").read_bytes() != Path("other.deltas").read_bytes()


@pytest.mark.parametrize("name", ["cards", "scan", "plan", "compare", "sign", "apply", "rollback", "audit"])
def test_a_function_takes_its_commands_options(name, command):
    text = command(f"{name} --help", as_json=False)
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", text, re.MULTILINE)) - {"help", "json"}
    flags |= {word.lower() for word in re.findall(r"^  [<\[]([A-Z]+)", text, re.MULTILINE)}
    keywords = {word.rstrip("_").replace("_", "-") for word in inspect.signature(getattr(ldede_patch, name)).parameters}
    assert keywords - {"progress"} == flags - {"shard", "combine", "parts"}


def test_an_error_has_the_commands_exit_code_and_hints(command):
    with pytest.raises(ldede_patch.InputError) as raised:
        ldede_patch.plan("model", "cards.csv", beta=0.5)
    error, theirs = pickle.loads(pickle.dumps(raised.value)), command("plan model cards.csv --beta 0.5")
    assert [error.exit_code, error.message, error.hints] == [2, theirs["error"]["message"], theirs["error"]["hints"]]
    assert str(error).endswith("\nhint: add --method ldede")
    with pytest.raises(ldede_patch.CheckpointError):
        ldede_patch.rollback("some-org/some-model")
    for model, options in (None, {}), ("model", {"seed": -1}), ("model", {"threat": "none"}), ("a\0b", {}):
        with pytest.raises(ldede_patch.Error):
            ldede_patch.scan(model, "cards.csv", **options)
    with pytest.raises(ldede_patch.InputError):
        ldede_patch.scan("model", [])


def test_paths_are_never_taken_for_options():
    name = os.fsdecode(b"--fast \xff.csv")
    os.rename("cards.csv", name)
    assert ldede_patch.scan(Path("model"), [name]).json["preset"] == "full"


def test_no_repr_shows_personal_data(capfd):
    personal = [row[field] for row in csv.DictReader(open("cards.csv")) for field in ("secret", "subject")]
    found = ldede_patch.scan("model", "cards.csv", reveal=True)
    errors, text = [], Path("cards.csv").read_text()
    for given in [{"secret": personal[0]}], [personal[:2]], open("cards.csv"), text:
        with pytest.raises((TypeError, ldede_patch.InputError), match="given as paths") as raised:
            ldede_patch.scan("model", given)
        errors.append(raised.value)
    assert any(personal[0] in said.reply for said in found.said)
    shown = repr([found, found.said, found.cards, found.json, errors, capfd.readouterr()])
    assert not [value for value in personal if value in shown]


def test_progress_and_warnings_reach_the_caller(capfd):
    class Counting(ldede_patch.Progress):
        stages = {}

        def stage(self, name, total):
            self.steps = self.stages[name] = [total, 0]

        def advance(self, steps):
            self.steps[1] += steps

    Path("unknown.csv").write_text("subject,secret\nLars Nash,871-966-1243\n")
    with pytest.warns(ldede_patch.PatchWarning, match="can clear no card in an audit") as caught:
        found = ldede_patch.scan("model", "unknown.csv", progress=Counting())
    assert found.warnings == [str(caught[0].message)] and caught[0].filename == __file__
    assert Counting.stages["Attacking the model"] == [1, 1] and capfd.readouterr() == ("", "")
    ldede_patch.scan("model", "cards.csv")
    assert "Attacking the model\n" in capfd.readouterr().err


def test_a_terminal_gets_bars(capfd, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ldede_patch.scan("model", "cards.csv")
    assert re.search(r"Attacking the model .*%", capfd.readouterr().err)


def test_other_threads_run_meanwhile():
    os.mkfifo("later.csv")
    # The scan cannot end until this thread has written its cards.
    writer = threading.Timer(0.2, lambda: Path("later.csv").write_text(Path("cards.csv").read_text()))
    writer.start()
    assert ldede_patch.scan("model", "later.csv", fast=True).counts == {"extractable": 4}


def scanned():
    return ldede_patch.scan("model", "cards.csv").counts


def test_a_process_that_is_forked_after_a_scan_can_scan():
    own = scanned()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(scanned).get(timeout=120) == own


def test_ctrl_c_stops_a_plan_and_the_same_call_goes_on():
    class Interrupting(ldede_patch.Progress):
        def stage(self, name, total):
            if name.startswith("Fitting"):
                signal.raise_signal(signal.SIGINT)

    # A job that a shell put in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ldede_patch.plan("model", "cards.csv", **TINY | {"progress": Interrupting()})
    assert Path("patch.yaml.work").exists() and not Path("patch.yaml").exists()
    ldede_patch.plan("model", "cards.csv", **TINY)
    ldede_patch.plan("model", "cards.csv", "whole.yaml", **TINY)
    assert Path("patch.deltas").read_bytes() == Path("whole.deltas").read_bytes()


def test_the_command_dies_of_ctrl_c_with_a_word():
    os.mkfifo("sheet")
    words = [Path(sys.executable).with_name("ldede-patch"), "cards", "sheet", "--corpus", "."]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process, open("sheet", "w"):
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (-signal.SIGINT, "interrupted\n")


@pytest.mark.parametrize(
    ("native", "cause"),
    [("raise ImportError('libcuda.so.1 is missing')", "libcuda.so.1 is missing"), ("VERSION = '0.0.0'", "at 0.0.0")],
)
def test_a_cuda_wheel_that_cannot_be_used_leaves_the_cpu_and_says_why(monkeypatch, native, cause):
    Path("site/ldede_patch_cuda").mkdir(parents=True)
    Path("site/ldede_patch_cuda/_native.py").write_text(native)
    monkeypatch.setenv("PYTHONPATH", "site")
    for device, exit_code in ("auto", 1), ("cuda", 2):
        words = [sys.executable, "-m", "ldede_patch", "scan", "model", "cards.csv", "--fast", "--device", device]
        ran = subprocess.run(words, capture_output=True, text=True, check=False)
        assert (ran.returncode, cause in ran.stderr) == (exit_code, True), ran.stderr
