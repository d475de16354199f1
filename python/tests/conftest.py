import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """Each test works in a folder with a tiny model that leaks four cards."""
    shutil.copytree(FIXTURES / "models/gpt2", tmp_path / "model")
    for name in "cards.csv", "prose.txt":
        shutil.copy(FIXTURES / "models" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LDEDE_PATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("LDEDE_PATCH_SIGNERS", raising=False)


@pytest.fixture
def fixtures():
    return FIXTURES


@pytest.fixture
def command():
    """Runs the command that was installed beside the module."""

    def run(line, as_json=True):
        words = [Path(sys.executable).with_name("ldede-patch"), *line.split(), *["--json"] * as_json]
        printed = subprocess.run(words, capture_output=True, text=True).stdout
        return json.loads(printed) if as_json else printed

    return run
