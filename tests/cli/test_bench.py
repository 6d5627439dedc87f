import json

from tests.support import folder_of, sample_texts
from vllm_fasttok.cli import bench, peers

GPT2 = folder_of("gpt2") / "tokenizer.json"


def rows_of(table):
    rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines() if "|" in line
    )
    return {row[0].split()[0]: row[1:] for row in rows}


def test_the_table_has_stock_and_fasttok(command, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in sample_texts(200_000)))
    status, out, _ = command("bench", GPT2, tmp_path / "a.jsonl", "--megabytes", "0.1")
    assert status == 0
    assert "0.10 MB of the given files" in out
    rows = rows_of(out)
    assert rows[peers.STOCK][-2:] == ["1.0", "stock"]
    assert rows[peers.OURS][-1] == "equal"
    assert all(float(cell) > 0 for cell in rows[peers.OURS][:-1])


def test_without_files_and_with_a_peer_that_fails(command, monkeypatch):
    monkeypatch.setattr(peers, "installed", lambda: {peers.STOCK: peers.STOCK, "broken": "broken"})
    status, out, _ = command("bench", GPT2, "--megabytes", "0.05")
    assert status == 0
    assert "0.05 MB of Python's standard library" in out
    assert rows_of(out)["broken"][-1] == "cannot run this model"


def test_wrong_results_are_named():
    reference = bench.Result([], [[1, 2]], ["ab"])
    assert bench._verdict(reference._replace(ids=[[1, 3]]), reference) == "IDS DIFFER"
    assert bench._verdict(reference._replace(texts=["a"]), reference) == "DECODED TEXT DIFFERS"


def test_an_empty_file_is_refused(command, tmp_path):
    (tmp_path / "a.txt").touch()
    status, _, err = command("bench", GPT2, tmp_path / "a.txt")
    assert (status, err) == (2, "vllm-fasttok: too little text to time\n")
