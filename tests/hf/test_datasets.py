"""datasets.map and its example."""

import runpy

import pytest

from tests.hf.support import TEXT, both, natively
from tests.support import CASES, ROOT, folder_of

datasets = pytest.importorskip("datasets")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("processes", [None, 2])
def test_map(processes):
    stock, fast = both("bert-uncased")
    texts = [case[:300] for case in CASES]

    def tokenize(rows):
        with natively():
            return fast(rows["text"], truncation=True, max_length=32)

    mapped = datasets.Dataset.from_dict({"text": texts}).map(tokenize, batched=True, num_proc=processes)
    assert mapped.to_dict() == {"text": texts, **stock(texts, truncation=True, max_length=32)}


def test_the_cache_key_follows_edits_and_not_calls():
    key = datasets.fingerprint.Hasher.hash
    _, fast = both("bert-uncased")
    before = key(fast)
    fast(TEXT, max_length=5)
    assert key(fast) == before
    fast.add_tokens(["zebrafish"])
    assert key(fast) != before


def test_example(tmp_path, capsys):
    stock, _ = both("bert-uncased")
    (file := tmp_path / "lines.txt").write_text(f"{TEXT}\nanother line\n", encoding="utf-8")
    with natively():
        runpy.run_path(ROOT / "examples/datasets_map.py")["main"](folder_of("bert-uncased"), file)
    tokens = len(stock.encode(TEXT)) + len(stock.encode("another line"))
    assert capsys.readouterr().out == f"2 rows, {tokens} tokens\n"
