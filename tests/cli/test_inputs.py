"""Where encode finds its files, and its documents within them."""

import csv
import io
import json
import random
import subprocess
import sys

import fsspec
import pyarrow as pa
import pytest

from tests.cli.support import GPT2, LINES, ids_in, jsonl, packed, parquet, parquet_of, stock_ids
from vllm_fasttok.corpus import blocks

TREE = ["a.jsonl", "b/[x].jsonl", "b/c/d.jsonl", "b/e.txt", "f.jsonl"]  # in sorted order


def content_of(name):
    return jsonl([name]) if name.endswith(".jsonl") else name.encode()


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("data", TREE),
        ("file://HERE/data/b", TREE[1:4]),
        ("data/*.jsonl", ["a.jsonl", "f.jsonl"]),
        ("data/**/*.jsonl", [name for name in TREE if name != "b/e.txt"]),
        ("data/**/*", TREE),
        ("d?ta/*/c", ["b/c/d.jsonl"]),
        ("data/b/[x].jsonl", ["b/[x].jsonl"]),
        ("data/.git/*.txt", [".git/config.txt"]),
    ],
)
def test_folders_and_globs(command, tmp_path, monkeypatch, argument, expected):
    monkeypatch.chdir(tmp_path)
    for name in [*reversed(TREE), ".git/config.txt", ".a.jsonl.crc", "_SUCCESS"]:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(content_of(name))
    assert command("encode", GPT2, argument.replace("HERE", str(tmp_path)), "-o", "out.npy").status == 0
    assert ids_in(tmp_path / "out.npy") == stock_ids(expected)


def test_a_broken_link_in_a_folder_is_not_passed_over(command, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("a")
    (tmp_path / "data/b.txt").symlink_to("nowhere")
    status, _, err = command("encode", GPT2, tmp_path / "data", "-o", tmp_path / "out.npy")
    assert (status, "b.txt" in err) == (2, True)


def test_a_file_system_that_is_not_local(command, tmp_path):
    """One in this process's memory, which pyarrow.fs serves through the same interface as S3."""
    memory = fsspec.filesystem("memory")
    memory.pipe("/bucket/in/b/c.parquet", parquet(LINES[2:]))
    memory.pipe("/bucket/in/a.jsonl.gz", packed(jsonl(LINES[:2]), "gzip"))
    for uri in ("fsspec+memory:///bucket/in", "fsspec+memory:///bucket/**/*.*"):
        assert command("encode", GPT2, uri, "-o", tmp_path / "out.npy").status == 0
        assert ids_in(tmp_path / "out.npy") == stock_ids(LINES)
    assert command("encode", GPT2, "fsspec+memory:///bucket/in", "-o", tmp_path / "shards").status == 0
    assert ids_in(tmp_path / "shards/b/c.parquet.parquet") == stock_ids(LINES[2:])


def test_standard_input(tmp_path):
    command = [sys.executable, "-m", "vllm_fasttok.cli", "encode", GPT2, "-", "--format", "parquet"]
    done = subprocess.run([*command, "-o", tmp_path / "out.bin"], input=parquet(LINES), capture_output=True)
    ids = stock_ids(LINES)
    assert ids_in(tmp_path / "out.bin") == ids
    summary = f"5 documents, {len(''.join(LINES).encode())} bytes, {sum(map(len, ids))} tokens in "
    assert done.stderr.decode().startswith(summary)  # and so no progress bar came before it
    assert b"MB/s" in done.stderr


@pytest.mark.parametrize(
    "shape", [lambda text: {"a": {"b": {"c": text}, "n": 1}}, lambda text: {"a.b.c": text}]
)
def test_dotted_keys(encode, shape):
    records = [*map(shape, LINES)]
    files = {
        "a.jsonl": "\n".join(map(json.dumps, records)).encode(),
        "a.json": json.dumps(records).encode(),
        "a.parquet": parquet_of(pa.Table.from_pylist(records)),
    }
    for name, content in files.items():
        assert encode(name, content, "--column", "a.b.c") == stock_ids(LINES)


def test_csv_values_stay_text(encode):
    values = ["007", "NA", "null", "1e5", "2031-03-09", "", " a "]
    content = "id,text\n" + "".join(f"1,{value}\n" for value in values)
    assert encode("a.csv", content.encode()) == stock_ids(values)
    assert encode("a.csv", b"text\na; b\nc; d\n") == stock_ids(["a; b", "c; d"])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("ID,Text", '1,"a, b"'),
        ("sep=;\nid;text", "1;a, b"),
        ("id, text", '1, "a, b"'),
        ('"id", "text"', '"1", "a, b"'),
        ("id|text|", "1|a, b|"),
        ("Text,text", 'other,"a, b"'),
    ],
)
def test_csv_as_people_write_it(encode, header, row):
    assert encode("a.csv", "\n".join([header] + [row] * 20).encode()) == stock_ids(["a, b"] * 20)


def test_a_lone_cr_is_text_unless_it_ends_every_line(encode):
    assert encode("a.txt", b"a\rb\r") == stock_ids(["a\nb\n"])
    assert encode("a.txt", b"a\rb\n") == stock_ids(["a\rb\n"])


@pytest.mark.parametrize("seed", range(10))
def test_csv_rows_are_pythons_wherever_blocks_end(encode, monkeypatch, seed):
    rng = random.Random(seed)

    def field():
        text = "".join(rng.choices('ab,"\n\r é', k=rng.randrange(6)))
        if seed % 2 and rng.random() < 0.2:
            return 'a"b'
        return '"' + text.replace('"', '""') + '"' if rng.random() < 0.7 else "plain"

    content = "text,other\n" + "".join(f"{field()},{field()}" + rng.choice(["\n", "\r\n"]) for _ in range(40))
    rows = [*csv.reader(io.StringIO(content, newline=""))][1:]
    expected = stock_ids([text for text, other in rows if (text + other).strip()])
    for block_bytes in (3, 50, 5000):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        assert encode("a.csv", content.encode()) == expected


def test_a_json_array_may_be_cut_anywhere(encode, monkeypatch):
    texts = ["é😀", 'a"]},{', "", "\\", '\\\\",\\"']
    records = [{"n": [-1.5e10, None, True, float("-inf"), {}, [{}, {}]], "text": text} for text in texts]
    for block_bytes in range(1, 24):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        content = json.dumps(records, ensure_ascii=block_bytes % 2 == 0)
        assert encode("a.json", f"   \n{content}\n".encode()) == stock_ids(texts)
    assert encode("a.json", b"[ ]") == []
