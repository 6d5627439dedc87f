import codecs
import csv
import io
import itertools
import json
import lzma
import os
import random
import signal
import subprocess
import sys
from importlib.metadata import version
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Regex
from tokenizers.pre_tokenizers import Sequence, Split

from tests.cli.support import GPT2, LINES, TEXTS, ids_in, jsonl, packed, parquet, parquet_of, stock_ids
from tests.support import CASES, folder_of, stock_backend
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.corpus import blocks, draft
from vllm_fasttok.corpus.content import zstd


def csv_of(texts, separator=",", **options):
    """With a stray quote in an unquoted field halfway, which only Python's csv can cut rows around."""
    file = io.StringIO(newline="")
    writer = csv.writer(file, delimiter=separator, **options)
    writer.writerows([("id", "text"), *enumerate(texts)])
    return file.getvalue().replace("\n50" + separator, '\n5"' + separator).encode()


def arrow_of(open_writer):
    table = pa.table({"text": TEXTS})
    sink = pa.BufferOutputStream()
    with open_writer(sink, table.schema) as writer:
        writer.write_table(table, 50)
    return sink.getvalue().to_pybytes()


def with_long_window(data):
    """As `zstd --long=31` packs a pipe."""
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


RECORDS = [{"score": 1.25e-3, "text": text} for text in TEXTS]
FILES = {
    "a.jsonl.xz": lzma.compress(jsonl(TEXTS[:9])) + lzma.compress(jsonl(TEXTS[9:])),
    "long.jsonl.zst": with_long_window(jsonl(TEXTS)),
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json.gz": packed(
        codecs.BOM_UTF8 + b"\r\n" + json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(), "gzip"
    ),
    "a.csv": csv_of(TEXTS),
    "excel.csv": codecs.BOM_UTF8 + b";\r\n" + csv_of(TEXTS, ";", quoting=csv.QUOTE_ALL) + b";\r\n\r\n",
    "a.tsv.gz": packed(csv_of(TEXTS, "\t").rstrip(b"\r\n"), "gzip"),
    "file.arrow": arrow_of(pa.ipc.new_file),
    "stream.arrow": arrow_of(pa.ipc.new_stream),
    "a.feather.zst": packed(arrow_of(pa.ipc.new_file), "zstd"),
    "a.jsonl": jsonl(TEXTS),
    "escaped.ndjson": jsonl(TEXTS, ascii_only=True),
    "A.JSONL.GZ": packed(jsonl(TEXTS), "gzip"),
    "joined.json.gz": packed(jsonl(TEXTS[:9]), "gzip") + packed(jsonl(TEXTS[9:]), "gzip"),
    "joined.jsonl.zst": packed(jsonl(TEXTS[:9]), "zstd") + packed(jsonl(TEXTS[9:]), "zstd"),
    "windows.jsonl": codecs.BOM_UTF8 + b"\r\n" + jsonl(TEXTS).replace(b"\n", b"\r\n \r\n").rstrip(),
    "joined-windows.jsonl": codecs.BOM_UTF8 + jsonl(TEXTS[:9]) + codecs.BOM_UTF8 + jsonl(TEXTS[9:]),
    "rotated.jsonl.1": jsonl(TEXTS),
    "saved.jsonl.gz.bak": packed(jsonl(TEXTS), "gzip"),
    "spark.zstd.parquet": parquet(TEXTS, compression="zstd"),
    "nan.jsonl": jsonl(TEXTS).replace(b'{"id": 3,', b'{"id": NaN,'),
    "a.parquet": parquet(TEXTS, row_group_size=7),
    "large.parquet": parquet(pa.array(TEXTS, pa.large_string())),
    "categories.parquet": parquet(pa.array(TEXTS).dictionary_encode()),
    "inside.parquet.gz": parquet(TEXTS, compression="gzip"),
    "outside.parquet.zst": packed(parquet(TEXTS), "zstd"),
}


@pytest.mark.parametrize("block_bytes", [64, blocks.BLOCK_BYTES])
@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_stocks_ids_natively(encode, name, block_bytes, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    before = statistics()["tokens"]
    assert encode(name, FILES[name]) == (expected := stock_ids(TEXTS))
    assert statistics()["tokens"] - before >= sum(map(len, expected))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n", "\r\n \t\r\n"])
@pytest.mark.parametrize(("start", "ends"), [("", True), ("\ufeff", False)])
def test_lines_as_people_save_them(encode, newline, start, ends):
    content = (start + newline.join(LINES) + newline * ends).encode()
    assert encode("a.txt", content, "--lines") == stock_ids(LINES)
    assert encode("a.txt.gz", packed(content, "gzip"), "--lines") == stock_ids(LINES)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", ["a.txt", "a.py", "README.MD", "a.log.1", "v1.2.f90"])
def test_a_text_file_is_one_document(encode, name):
    text = "\n\n".join(LINES * 5) + "\n  \n"
    assert encode(name, text.encode()) == stock_ids([text])
    assert encode(name, codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()) == stock_ids([text])


@pytest.mark.parametrize("separator", [r"\r\n\r\n", "\r\n\r\n", r"\n\n"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_crlf_in_a_separator_means_lf(encode, separator, newline):
    content = b"a\nb\n\nc".replace(b"\n", newline)
    assert encode("a.txt", content, "--separator", separator) == stock_ids(["a\nb", "c"])


def test_nul_may_be_the_separator(encode):
    assert encode("a.txt", b"a\nb\0c\0", "--separator", r"\0") == stock_ids(["a\nb", "c"])


@pytest.mark.parametrize("separator", ["\n", "\n\n", "aba", "é\n"])
def test_documents_do_not_depend_on_where_blocks_end(encode, separator, monkeypatch):
    text = "".join(random.Random(0).choices(["a", "b", "é", "\n", "\n", " "], k=300))
    expected = stock_ids([piece for piece in text.split(separator) if piece.strip()])
    for block_bytes in (1, 2, 3, 7):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        content = text.replace("\n", "\r\n").encode()
        assert encode("a.txt", content, "--separator", separator.replace("\n", r"\n")) == expected


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_an_empty_file_gives_no_rows(encode, name):
    assert encode(name, parquet([]) if name == "a.parquet" else b"") == []


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("special", [True, False])
def test_many_files_to_npy_in_order(command, tmp_path, special):
    files = [tmp_path / "z.jsonl", tmp_path / "a.txt", tmp_path / "m.parquet"]
    for path, content in zip(files, (jsonl(TEXTS), "\n".join(LINES).encode(), parquet(CASES)), strict=True):
        path.write_bytes(content)
    model = folder_of("bert-uncased") / "tokenizer.json"
    options = ["--lines"] if special else ["--lines", "--no-special-tokens"]
    assert command("encode", model, files[0], "-o", tmp_path / "out.npy", *options, *files[1:]).status == 0
    ids, offsets = np.load(tmp_path / "out.npy", mmap_mode="r"), np.load(tmp_path / "out.offsets.npy")
    assert (ids.dtype, offsets.dtype, offsets[-1]) == (np.uint32, np.int64, len(ids))
    rows = [ids[start:end].tolist() for start, end in pairwise(offsets)]
    assert rows == stock_ids([*TEXTS, *LINES, *CASES], "bert-uncased", special)


@pytest.mark.usefixtures("small_blocks")
def test_a_folder_as_model_and_named_columns(command, tmp_path):
    (tmp_path / "in").write_bytes(jsonl(TEXTS).replace(b'"text"', b'"body"'))
    options = ["--format", "jsonl", "--column", "body", "--output-column", "ids", "-q"]
    assert command("encode", GPT2.parent, tmp_path / "in", "-o", tmp_path / "o.parquet", *options) == (
        0,
        "",
        "",
    )
    assert pq.read_table(tmp_path / "o.parquet").to_pydict() == {"ids": stock_ids(TEXTS)}


def test_a_model_on_stock_gives_stocks_ids(command, tmp_path):
    backend = stock_backend("gpt2")
    backend.pre_tokenizer = Sequence([Split(Regex(r"(a|e)+\b(?=\s)"), "isolated"), backend.pre_tokenizer])
    backend.save(str(model := tmp_path / "tokenizer.json"))
    (tmp_path / "a.jsonl").write_bytes(jsonl(TEXTS))
    before = statistics()["tokens"]
    assert command("encode", model, tmp_path / "a.jsonl", "-o", tmp_path / "out.parquet").status == 0
    assert statistics()["tokens"] == before
    rows = pq.read_table(tmp_path / "out.parquet")["input_ids"].to_pylist()
    assert rows == [row.ids for row in backend.encode_batch(TEXTS)]


TWO_TEXT_COLUMNS = parquet_of(pa.table([["a"], ["b"]], names=["text", "text"]))
GOOD = b'{"text": "fine"}\r\n\n' * 20
GOOD_CSV = b"id,text\n" + b'1,"two\nlines"\n' * 20
BAD_FILES = [
    ("a.jsonl", GOOD + b'{"text": "cut\n' + GOOD, "line 41: not one JSON object"),
    ("a.jsonl", GOOD + b'{"text": "cut"', "line 41: not one JSON object"),
    ("a.jsonl", GOOD + b'{"text": null}\n', "line 41: 'text' is null"),
    ("a.jsonl", GOOD + b'{"text": 5}\n', "line 41: 'text' is a number"),
    ("a.jsonl", GOOD + b'{"body": "a"}\n', "line 41: no key 'text'; name one of ['body']"),
    ("a.jsonl", GOOD + b'{"text": "\xe9"}\n', "line 41: not UTF-8"),
    ("a.jsonl", GOOD + b'{"text": "\\udc00"}\n', "line 41: 'text' holds half of a surrogate pair"),
    ("a.jsonl", b"null\n" + GOOD, "line 1: null, not a JSON object"),
    ("a.jsonl", b'[{"text": "a"}]', "line 1: a list, not a JSON object"),
    ("a.txt", GOOD + b"caf\xe9\n", "line 41: not UTF-8"),
    ("a.txt", "utf-16".encode("utf-16"), "line 1: not UTF-8"),
    ("a.txt.gz", packed(GOOD * 50, "gzip")[:-12], "Truncated"),
    ("a.txt.zst", packed(GOOD * 50, "zstd")[:-3], "Truncated"),
    ("a.parquet", parquet(["a"] * 600 + [None]), "row 601: 'text' is null"),
    ("a.parquet", parquet(pa.array([b"a", b"\xff"]).view(pa.string())), "row 2: 'text' is not UTF-8"),
    ("a.parquet", parquet([1]), "column 'text' is int64, not text"),
    ("a.parquet", GOOD, "Parquet"),
    ("a.parquet", TWO_TEXT_COLUMNS, "2 columns are named 'text'"),
    ("a.jsonl", GOOD + b'{"text": "a"} {"text": "b"}\n', "line 41: not one JSON object (Extra data"),
    ("a.jsonl", GOOD.decode().encode("utf-16-le"), "line 1: not UTF-8 text: it has NUL bytes"),
    ("a.txt", "no BOM".encode("utf-16-be"), "line 1: not UTF-8 text: it has NUL bytes"),
    ("a.txt", GOOD + b"a\0b", "line 41: not UTF-8 text: it has NUL bytes"),
    ("a.txt.xz", lzma.compress(GOOD * 50)[:-20], "Truncated"),
    ("a.txt.xz", GOOD, "is not valid .xz"),
    ("a.txt.zst", GOOD, "is not valid .zst"),
    ("a.json", b'[{"text": "a\nb"}]', "element 1: not one JSON object (Invalid control"),
    ("a.json", b'[{"text": "a"} {"text": "b"}]', "element 1: not one JSON object (Extra data"),
    ("a.arrow", GOOD, "is not a whole Arrow file"),
    ("a.json", b'[{"text": "a"},\n 5]', "element 2: a number, not a JSON object"),
    (
        "a.json",
        b"[" + b'{"text": "a"},\n' * 40 + b'{"text": a}]',
        "element 41: not one JSON object (Expecting value",
    ),
    (
        "a.json",
        b"[" + b'{"text": "a"},\n' * 40 + b'{"text": "a"}',
        "line 41: the JSON array is cut short",
    ),
    ("a.json", b'[{"text": "a"}]\n[{"text": "b"}]', "line 2: more follows the JSON array"),
    ("a.csv", GOOD_CSV + b"1,a,b\n", "line 42: 3 fields, but the header has 2"),
    ("a.csv", GOOD_CSV.replace(b"\n", b"\r") + b"1\r", "line 42: 1 fields"),
    ("a.csv", GOOD_CSV + b'1,"cut\n2,b\n', "lines 42 to 43: a quote is not closed"),
    ("a.csv", GOOD_CSV + b"1,caf\xe9\n", "line 42: 'text' is not UTF-8"),
    ("a.csv", b"id,body\n1,a\n", "no column 'text'; name one of ['id', 'body']"),
    ("a.csv", b"text,text\n1,a\n", "2 columns are named 'text'"),
    ("a.csv", GOOD_CSV.decode().encode("utf-16"), "line 1: not UTF-8"),
    ("part-00000", GOOD, "give --format"),
    ("c4.00003-of-01024.zst", packed(GOOD, "zstd"), "give --format"),
    ("a.tar.gz", packed(GOOD, "gzip"), "is an archive"),
    ("a.jsonl.zip", GOOD, "is an archive"),
    ("a.jsonl.lzo", GOOD, ".lzo compression cannot be read"),
]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_a_bad_file_is_named_and_the_old_output_stays(command, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for output in (tmp_path / "out.parquet", tmp_path / "out.npy"):
        output.write_text("old")
        before = set(tmp_path.iterdir())
        status, _, err = command("encode", GPT2, tmp_path / name, "-o", output)
        assert status == 2
        assert str(tmp_path / name) in err
        assert message in err
        assert (output.read_text(), set(tmp_path.iterdir())) == ("old", before)


@pytest.mark.usefixtures("small_blocks")
def test_a_document_past_the_limit_is_refused(command, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_DOCUMENT_BYTES", 1000)
    (tmp_path / "a.txt").write_text("short\n" + "x" * 10_000)
    outcome = command("encode", GPT2, tmp_path / "a.txt", "--lines", "-o", tmp_path / "out.npy")
    assert (outcome.status, "line 2: a document is larger" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([GPT2, "a.parquet", "-o", "./a.parquet"], "is an input too"),
        ([GPT2, "a.parquet", "-o", "out.csv"], "must end in .parquet or .npy"),
        ([GPT2, "a.parquet", "-o", "nowhere/out.npy"], "no such folder"),
        ([GPT2, "a.parquet", "missing.txt", "-o", "out.npy"], "missing.txt: no such file"),
        ([GPT2, "*.jsonl", "-o", "out.npy"], "*.jsonl: matches no file"),
        ([GPT2, "-", "-o", "out.npy"], "give --format"),
        ([GPT2, "a.parquet", "-o", "."], "is in the output folder"),
        ([GPT2, "a.parquet", "a.parquet", "-o", "shards"], "would be the shard of both"),
        ([GPT2, "a.parquet", "-o", "out.npy", "--keep", "id"], "--keep needs Parquet"),
        ([GPT2, "a.parquet", "-o", "out.parquet", "--keep", "url"], "no column 'url'"),
        (
            [GPT2, "a.parquet", "-o", "o.parquet", "--keep", "id", "--output-column", "id"],
            "two columns named",
        ),
        ([GPT2, "a.parquet", "-o", "out.bin", "--dtype", "uint32"], "may be uint16 or int32 or int64"),
        ([GPT2, "a.parquet", "-o", "out.npy", "--eos"], "give its folder, or --eos-token"),
        ([GPT2, "a.parquet", "-o", "out.npy", "--eos-token", "two words"], "is not a token"),
        ([folder_of("bert-uncased"), "a.parquet", "-o", "out.npy", "--eos"], "has no eos_token"),
        ([GPT2.parent, "a.parquet", "-o", "out.npy", "--chats"], "has no chat template"),
        (["./my-model", "a.parquet", "-o", "out.npy"], "./my-model: no such file or folder"),
        ([GPT2, "a.parquet", "-o", "out.npy", "--column", "body"], "name one of ['id', 'text']"),
        ([GPT2, "a.parquet", "-o", "out.npy", "--format", "text", "--column", "text"], "drop --column"),
        (["./a.parquet", "a.parquet", "-o", "out.npy"], "cannot load ./a.parquet"),
        (
            [folder_of("t5") / "tokenizer.json", "a.parquet", "-o", "out.npy", "--device", "cuda"],
            "--device cuda",
        ),
    ],
)
def test_bad_arguments(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.parquet").write_bytes(content := parquet(LINES))
    status, _, err = command("encode", *arguments)
    assert status == 2
    assert message in err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.parquet": content}


def test_merging_on_the_device(tmp_path):
    """Triton's interpreter is chosen at import, so this takes a process of its own."""
    (tmp_path / "a.jsonl").write_bytes(jsonl(LINES))
    (tmp_path / "bad.txt").write_bytes(b"fine\ncaf\xe9")
    code = f"""
from vllm_fasttok.cli import main
from vllm_fasttok.gpu.encoder import Encoder

rows, encode_utf8 = [], Encoder.encode_utf8
Encoder.encode_utf8 = lambda *args: rows.append(len(args[2]) - 1) or encode_utf8(*args)
command = ["encode", {str(GPT2)!r}, "-o", {str(tmp_path / "out.parquet")!r}, "--device", "cuda"]
assert main([*command, {str(tmp_path / "a.jsonl")!r}]) == 0
assert sum(rows) == {len(LINES)}
assert main([*command, {str(tmp_path / "bad.txt")!r}]) == 2
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    assert pq.read_table(tmp_path / "out.parquet")["input_ids"].to_pylist() == stock_ids(LINES)


def test_a_terminated_run_leaves_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.txt")
    arguments = [sys.executable, "-m", "vllm_fasttok.cli", "encode", GPT2, pipe, "-o", tmp_path / "out.npy"]
    with subprocess.Popen(arguments) as process, open(pipe, "wb", buffering=0) as feed:
        feed.write(b"a line\n" * 1_000_000)
        assert len(list(tmp_path.iterdir())) == 2
        process.terminate()
        process.wait()  # with the pipe still open
    assert process.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == [pipe]


@pytest.mark.parametrize("rename", range(4))
@pytest.mark.parametrize("fault", [signal.SIGINT, signal.SIGTERM, OSError("disk full")], ids=str)
def test_a_whole_pair_is_there_wherever_the_renames_are_interrupted(
    command, tmp_path, monkeypatch, rename, fault
):
    old, new = LINES[:2], LINES[2:]
    arguments = ["encode", GPT2, tmp_path / "a.jsonl", "-o", tmp_path / "out.npy"]
    (tmp_path / "a.jsonl").write_bytes(jsonl(old))
    command(*arguments)
    (tmp_path / "a.jsonl").write_bytes(jsonl(new))
    replace, count = os.replace, itertools.count()

    def interrupted_replace(*paths):
        if (tmp_path / "out.npy").exists():  # as SIGKILL would leave it
            assert ids_in(tmp_path / "out.npy") in (stock_ids(old), stock_ids(new))
        if next(count) == rename:
            if isinstance(fault, OSError):
                raise fault
            signal.raise_signal(fault)
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted_replace)
    try:
        status = command(*arguments).status
    except SystemExit as stop:
        status = stop.code
    assert status == (2 if isinstance(fault, OSError) else 128 + fault)
    assert ids_in(tmp_path / "out.npy") == stock_ids(old if isinstance(fault, OSError) else new)
    assert len(list(tmp_path.iterdir())) == 3


def test_the_version(command, capsys):
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out == f"vllm-fasttok {version('vllm-fasttok')}\n"


def test_reading_keeps_only_a_few_blocks_ahead_of_writing(encode, monkeypatch):
    counts, leads = {"read": 0, "written": 0}, []

    def counted(name, call):
        def count(*arguments):
            counts[name] += 1
            leads.append(counts["read"] - counts["written"])
            return call(*arguments)

        return count

    monkeypatch.setenv("FASTTOK_THREADS", "2")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(blocks.LineBuffer, "take", counted("read", blocks.LineBuffer.take))
    monkeypatch.setattr(draft.Draft, "write", counted("written", draft.Draft.write))
    encode("a.jsonl", GOOD * 50)
    assert counts["read"] > 200
    assert max(leads) <= 4
