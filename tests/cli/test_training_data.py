"""The options that make training data: EOS, chats, kept columns, Megatron's files and bad records."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from tests.cli.support import GPT2, LINES, TEXTS, ids_in, jsonl, megatron_rows, parquet, parquet_of, stock_ids
from tests.support import folder_of
from tests.tool_chats import RECORDS, TEMPLATE, jsonl_of
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.corpus.formats import megatron

EOS = 50256
CHAT_MODEL = folder_of("smollm2")


def test_eos_ends_each_document_once(command, tmp_path):
    texts = ["a b", "", "c<|endoftext|>", "<|endoftext|>d"]
    (tmp_path / "a.jsonl").write_bytes(jsonl(texts))
    arguments = [tmp_path / "a.jsonl", "-o", tmp_path / "out.npy"]
    assert command("encode", GPT2.parent, *arguments, "--eos").status == 0
    assert ids_in(tmp_path / "out.npy") == stock_ids(
        [text.removesuffix("<|endoftext|>") + "<|endoftext|>" for text in texts]
    )
    assert command("encode", folder_of("t5"), *arguments, "--eos").status == 0  # whose template adds it
    assert (
        ids_in(tmp_path / "out.npy")
        == transformers.AutoTokenizer.from_pretrained(folder_of("t5"))(texts).input_ids
    )
    assert command("encode", GPT2, *arguments, "--eos-token", "!").status == 0
    assert ids_in(tmp_path / "out.npy") == [[*ids, 0] for ids in stock_ids(texts)]


def test_special_tokens_in_a_document_can_stay_text(encode):
    texts = ["a<|endoftext|>b", "c<|endoftext|>"]
    stock = transformers.AutoTokenizer.from_pretrained(GPT2.parent)
    rows = encode("a.jsonl", jsonl(texts), "--split-special-tokens", "--eos-token", "<|endoftext|>")
    assert rows == [[*ids, EOS] for ids in stock(texts, split_special_tokens=True).input_ids]
    assert [row.count(EOS) for row in rows] == [1, 1]


def as_json_text(key):
    return [json.dumps(record[key]) if key in record else None for record in RECORDS]


@pytest.mark.parametrize("with_mask", [False, True])
def test_chats(command, tmp_path, with_mask):
    table = pa.table({"messages": as_json_text("messages"), "tools": as_json_text("tools")})
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_bytes(jsonl_of(RECORDS))
    (tmp_path / "in/b.json").write_text(json.dumps(RECORDS))
    (tmp_path / "in/c.parquet").write_bytes(parquet_of(table))
    table.to_pandas().to_csv(tmp_path / "in/d.csv")
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    options = [
        "--column",
        "messages",
        "--chat-template",
        tmp_path / "template.jinja",
        "--eos-token",
        "<|endoftext|>",
    ]
    options += ["--assistant-mask"] * with_mask
    before = statistics()["tokens"]
    outcome = command("encode", CHAT_MODEL, tmp_path / "in", "-o", tmp_path / "out.parquet", *options)
    assert outcome.status == 0, outcome.err
    assert statistics()["tokens"] > before

    stock = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    stock.chat_template = TEMPLATE
    expected = []
    for record in RECORDS * 4:
        row = stock.apply_chat_template(
            record["messages"], record.get("tools"), return_assistant_tokens_mask=True
        )
        expected.append({"input_ids": [*row.input_ids, stock.convert_tokens_to_ids("<|endoftext|>")]})
        if with_mask:
            expected[-1]["assistant_masks"] = [*row.assistant_masks, 0]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    assert not with_mask or 1 in expected[0]["assistant_masks"]


def test_the_models_own_template_and_what_it_refuses(command, tmp_path):
    chat = RECORDS[2]["messages"]
    (tmp_path / "a.jsonl").write_bytes(jsonl_of([{"messages": []}, {"messages": chat}, {"messages": 5}]))
    arguments = [
        "encode",
        CHAT_MODEL,
        tmp_path / "a.jsonl",
        "-o",
        tmp_path / "o.parquet",
        "--column",
        "messages",
    ]
    status, _, err = command(*arguments, "--skip-bad")
    assert (status, "skipped 2 bad records" in err) == (0, True)
    stock = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    assert ids_in(tmp_path / "o.parquet") == [stock.apply_chat_template(chat).input_ids]
    status, _, err = command(*arguments, "--assistant-mask")
    assert (status, "no {% generation %} block" in err) == (2, True)


KEPT = {  # the values that were written, and those that are stored if they differ
    "id": (range(60), None),
    "day": (["2031-03-09"] * 60, None),
    "late": ([None] * 50 + ["a"] * 10, None),
    "score": ([1] * 50 + [0.5] * 10, None),
    "tags": ([[]] * 50 + [["a", "b"]] * 10, None),
    "meta": ([{"a": 1}] * 50 + [{"b": "x"}] * 10, [{"a": 1, "b": None}] * 50 + [{"a": None, "b": "x"}] * 10),
    "mixed": ([5] * 45 + ["5"] * 15, ["5"] * 45 + ['"5"'] * 15),
    "empty": ([{}] * 60, ["{}"] * 60),
    "huge": ([1] * 59 + [2**70], ["1"] * 59 + [str(2**70)]),
}


@pytest.mark.parametrize("are_blocks_small", [False, True])
@pytest.mark.parametrize("name", KEPT)
def test_kept_json_values(encode, tmp_path, request, name, are_blocks_small):
    if are_blocks_small:
        request.getfixturevalue("small_blocks")
    written, stored = KEPT[name]
    texts = [f"text {number} " * 20 for number in range(60)]
    records = [{"text": text, "in": {name: value}} for text, value in zip(texts, written, strict=True)]
    assert encode("a.jsonl", jsonl_of(records), "--keep", f"in.{name}", "--keep", "text") == stock_ids(texts)
    table = pq.read_table(tmp_path / "out.parquet")
    assert table[f"in.{name}"].to_pylist() == list(stored or written)
    assert table["text"].to_pylist() == texts


def test_kept_columns_of_tables(encode, tmp_path):
    table = pa.table({"text": ["a", None, "b"], "when": pa.array([1, 2, 3], pa.timestamp("ms"))})
    assert encode("a.parquet", parquet_of(table), "--keep", "when", "--skip-bad") == stock_ids(["a", "b"])
    assert pq.read_table(tmp_path / "out.parquet")["when"] == table["when"].take([0, 2])
    encode("a.csv", b"id,text\n007,a\n", "--keep", "id")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == ["007"]


@pytest.mark.parametrize("options", [["--keep", "urll"], ["--column", "urll", "--skip-bad"]])
def test_a_key_that_no_record_has_is_refused(command, tmp_path, options):
    (tmp_path / "a.jsonl").write_bytes(jsonl(LINES))
    status, _, err = command("encode", GPT2, tmp_path / "a.jsonl", "-o", tmp_path / "out.parquet", *options)
    assert (status, "no record has the key 'urll'" in err) == (2, True)
    assert not (tmp_path / "out.parquet").exists()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("family", "dtype"), [("gpt2", np.uint16), ("bert-multilingual", np.int32)])
def test_megatrons_files(command, tmp_path, monkeypatch, family, dtype):
    monkeypatch.setattr(megatron, "INDEX_STEP", 7)
    (tmp_path / "a.jsonl").write_bytes(jsonl(TEXTS))
    arguments = ["encode", folder_of(family) / "tokenizer.json", tmp_path / "a.jsonl", "-o"]
    assert command(*arguments, tmp_path / "out.bin").status == 0
    assert megatron_rows(tmp_path / "out.bin") == (dtype, stock_ids(TEXTS, family))

    status, _, err = command(*arguments, tmp_path / "out.npy", "--dtype", "uint16")
    if dtype == np.uint16:
        assert np.load(tmp_path / "out.npy").dtype == np.uint16
        assert ids_in(tmp_path / "out.npy") == stock_ids(TEXTS, family)
    else:
        assert (status, "uint16 cannot hold" in err) == (2, True)


def test_megatron_leaves_uint16_before_it_must():
    assert [*map(megatron.MegatronWriter.usual_dtype, (65_499, 65_500))] == ["uint16", "int32"]


NOT_UTF8 = pa.array([b"a", b"\xff", None, b"b"]).view(pa.string())
WITH_BAD_RECORDS = {
    "a.jsonl": (b'{"text": "a"}\n{"text": "cut\n\n{"text": "\xff"}\n{"text": "b"}', ["line 2", "line 4"]),
    "b.jsonl": (b'{"text": "a"}\n\n{"text": "\xff"}\n{"text": "b"}', ["line 3"]),
    "a.json": (b'[{"text": "a"}, null, {"text": 5}, {"text": "b"}]', ["element 2", "element 3"]),
    "a.csv": (b'id,text\n1,a\n2\n3,"x"y\n4,b\n', ["line 3", "line 4"]),
    "a.txt": (b"a\n\xff\n\nx\0\nb\n", ["line 2", "line 4"]),
    "a.parquet": (parquet(NOT_UTF8), ["row 2", "row 3"]),
}


@pytest.mark.parametrize("name", WITH_BAD_RECORDS)
def test_bad_records_are_skipped_and_reported(command, tmp_path, name):
    content, places = WITH_BAD_RECORDS[name]
    (tmp_path / name).write_bytes(content)
    options = ["--lines", "--skip-bad", "-q", "--eos-token", "<|endoftext|>"]
    status, _, err = command("encode", GPT2, tmp_path / name, "-o", tmp_path / "out.bin", *options)
    assert status == 0
    assert ids_in(tmp_path / "out.bin") == [[*ids, EOS] for ids in stock_ids(["a", "b"])]
    *lines, total = err.splitlines()
    assert [line.split(": ")[0] for line in lines] == [
        f"skipped {tmp_path / name}, {place}" for place in places
    ]
    assert total.startswith(f"skipped {len(places)} bad record")
