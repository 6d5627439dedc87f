"""A folder as OUT: a shard for each input, and going on after an interruption."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.cli.support import GPT2, LINES, ids_in, jsonl, stock_ids
from tests.support import folder_of

INPUTS = {"a.jsonl": LINES[:2], "b/a.jsonl": LINES[2:], "empty.jsonl": []}


@pytest.fixture
def encode(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/b").mkdir(parents=True)
    for name, texts in INPUTS.items():
        (tmp_path / "data" / name).write_bytes(jsonl(texts))
    return lambda *options, model=GPT2, out="out": command("encode", model, "data", "-o", out, *options)


def files_in(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def shard_names(folder):
    return sorted(name for name, content in files_in(folder).items() if content and not name.startswith("."))


@pytest.mark.parametrize("format", ["parquet", "npy", "bin"])
def test_a_shard_for_each_input_is_made_once(encode, tmp_path, format):
    first = encode("--output-format", format)
    shards = {tmp_path / f"out/{name}.{format}": texts for name, texts in INPUTS.items()}
    for shard, texts in shards.items():
        assert ids_in(shard) == stock_ids(texts)
    stamps = [shard.stat().st_ctime_ns for shard in shards]
    second = encode("--output-format", format)
    assert [shard.stat().st_ctime_ns for shard in shards] == stamps
    assert second.err.startswith(f"kept 3 shards of an earlier run\n{first.err.split(' in ')[0]}")


def test_no_shard_of_other_input_or_options_is_kept(encode, tmp_path):
    encode()
    (tmp_path / "out/notes.txt").write_text("mine")
    source, shard = tmp_path / "data/a.jsonl", tmp_path / "out/a.jsonl.parquet"
    before = source.stat()
    source.write_bytes(source.read_bytes().replace(b"first", b"other"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    texts = ["other", LINES[1]]
    assert "kept 2 shards" in encode().err
    assert ids_in(shard) == stock_ids(texts)

    shard.write_bytes(shard.read_bytes()[:-1])
    assert "kept 2 shards" in encode().err
    assert ids_in(shard) == stock_ids(texts)

    encode("--eos-token", "!")
    assert ids_in(shard) == [[*ids, 0] for ids in stock_ids(texts)]
    for family in ("gpt2", "bert-uncased"):  # one path, two tokenizers
        shutil.copy(folder_of(family) / "tokenizer.json", "tokenizer.json")
        encode(model="tokenizer.json")
        assert ids_in(shard) == stock_ids(texts, family)

    shutil.rmtree(tmp_path / "data/b")
    encode("--output-format", "bin")
    assert shard_names(tmp_path / "out") == ["a.jsonl.bin", "a.jsonl.idx", "empty.jsonl.idx", "notes.txt"]


def test_a_mistyped_option_costs_no_shard(encode, tmp_path):
    encode()
    before = files_in(tmp_path / "out")
    assert encode("--column", "body").status == encode("--column", "body", "--skip-bad").status == 2
    assert files_in(tmp_path / "out") == before


def test_a_bad_input_keeps_the_shards_before_it(encode, tmp_path):
    (tmp_path / "data/b/a.jsonl").write_bytes(jsonl(LINES) + b"cut")
    assert encode().status == 2
    assert shard_names(tmp_path / "out") == ["a.jsonl.parquet"]
    for _ in range(2):  # the second run reports it from the receipt
        assert "skipped data/b/a.jsonl, line 6: " in encode("--skip-bad").err
    assert encode().status == 2


def test_shards_within_the_input_folder_are_no_input(encode):
    assert encode(out="data/ids").status == 0
    assert "kept 3 shards" in encode(out="data/ids").err


def test_a_run_that_is_killed_at_any_step_resumes_to_the_same_bytes(encode, tmp_path):
    """Each run is killed just before its nth change to a folder, over the shards of an older run."""
    encode("--output-format", "bin", out="whole")
    encode("--output-format", "npy", out="older")
    program = f"""
import itertools, os, shutil, signal, sys
from vllm_fasttok.cli import encode, main

def kill_before(step):
    count = itertools.count()
    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(count) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

arguments = ["encode", {str(GPT2)!r}, "data", "--output-format", "bin", "-q", "-o"]
load, models = encode.load_for_texts, []
encode.load_for_texts = lambda options: models[0] if models else models.append(load(options)) or models[0]
main([*arguments, "warm"])
for step in itertools.count():
    shutil.copytree("older", f"killed-{{step}}")
    if os.fork() == 0:
        kill_before(step)
        os._exit(main([*arguments, f"killed-{{step}}"]))
    if os.wait()[1] != signal.SIGKILL:
        break
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    killed = [*tmp_path.glob("killed-*")]
    assert len(killed) > 30
    for folder in killed:
        assert encode("--output-format", "bin", out=folder).status == 0
        assert files_in(folder) == files_in(tmp_path / "whole"), folder.name
