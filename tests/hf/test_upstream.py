"""transformers' own tokenizer tests pass wherever they pass on stock. `pytest -s` prints the counts."""

import json
import os
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import transformers

from tests.hf.support import TEXT
from tests.support import FULL, ROOT, available, folder_of, wide

pytestmark = wide

MIXINS = (
    "test_tokenization_common.py",
    "test_tokenizers_backend_mixin.py",
    "test_sentencepiece_backend_mixin.py",
)


def fetch_mixins():
    """The folder of these tests, which only the source distribution has."""
    version = transformers.__version__
    folder = ROOT / f"build/transformers-{version}"
    if not (folder / "tests/__init__.py").exists():
        download = ["download", "--no-deps", "--no-binary", "transformers", f"transformers=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", folder], check=True)
        (folder / "tests/fixtures").mkdir(parents=True, exist_ok=True)
        with tarfile.open(folder / f"transformers-{version}.tar.gz") as archive:
            for name in MIXINS:
                member = archive.extractfile(f"transformers-{version}/tests/{name}")
                (folder / "tests" / name).write_bytes(member.read())
        (folder / "tests/fixtures/sample_text.txt").write_text(f"{TEXT}\n" * 30, encoding="utf-8")
        (folder / "tests/__init__.py").touch()
    return folder


@pytest.mark.parametrize("family", available("bert-uncased", *["gpt2", "llama2", "xlm-roberta"] * FULL))
def test_mixins(family, tmp_path):
    def run(mode, only=()):
        script, output = Path(__file__).with_name("upstream.py"), tmp_path / f"{mode}.json"
        command = [sys.executable, script, fetch_mixins(), folder_of(family), mode, output, *only]
        log = subprocess.run(
            command, env={**os.environ, "HF_HUB_OFFLINE": "1"}, capture_output=True, text=True
        )
        assert log.returncode == 0, log.stderr
        report = json.loads(output.read_text())
        assert report["ran"] == len(report["outcomes"]), log.stderr
        print(
            family, mode, dict(Counter(report["outcomes"].values())), report["native calls"], "native calls"
        )
        return report, log.stderr

    fast, log = run("fast")
    assert fast["ran"] > 60 and fast["native calls"] > 1000
    assert "pipeline" not in fast["fallbacks"]
    not_passed = {name: outcome for name, outcome in fast["outcomes"].items() if outcome != "passed"}
    stock, _ = run("stock", () if FULL else not_passed)
    assert [name for name in not_passed if stock["outcomes"][name] == "passed"] == [], log
