"""Tokenize with the options of `vllm-fasttok encode`, and under datasets.map."""

import json
import shutil
import subprocess
import sys

import datasets
import pyarrow as pa
import pytest

from tests.ray.test_stages import BERT, GPT2, TEXTS, forbid_python_lists, ids_in, stock
from tests.support import folder_of
from tests.tool_chats import RECORDS, TEMPLATE
from vllm_fasttok.ray import Tokenize

EOS = 50256


def test_eos_and_split_special_tokens(monkeypatch):
    texts = ["a<|endoftext|>", "", "b c"]
    plain, split = (stock(GPT2)(texts, split_special_tokens=flag).input_ids for flag in (False, True))
    forbid_python_lists(monkeypatch, GPT2)
    table = pa.table({"prompt": texts})
    assert ids_in(Tokenize(GPT2, eos=True)(table)) == [plain[0], [EOS], [*plain[2], EOS]]
    assert ids_in(Tokenize(GPT2, eos=True, split_special_tokens=True)(table)) == [
        [*ids, EOS] for ids in split
    ]


def test_max_length_counts_the_eos():
    table = pa.table({"prompt": ["one two three four five six"]})
    assert ids_in(Tokenize(GPT2, eos=True, max_length=4)(table)) == [
        stock(GPT2).encode("one two three<|endoftext|>")
    ]
    assert ids_in(Tokenize(BERT, eos_token="[SEP]", max_length=4)(table)) == [stock(BERT).encode("one two")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eos": True}, "no eos_token"),
        ({"eos_token": "two words"}, "is not a token"),
        ({"assistant_mask": True, "chat_template_kwargs": {"chat_template": "a"}}, "generation"),
        ({"split_special_tokens": True, "messages_column": "chat"}, "is for prompts"),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        Tokenize(BERT, **options)


def test_assistant_masks():
    model = str(folder_of("smollm2"))
    stage = Tokenize(
        model, assistant_mask=True, error_column="error", chat_template_kwargs={"chat_template": TEMPLATE}
    )
    chat = RECORDS[0]["messages"]
    table = stage(pa.table({"messages": [json.dumps(chat), "cut"]}))
    expected = stock(model).apply_chat_template(
        chat, chat_template=TEMPLATE, return_assistant_tokens_mask=True
    )
    assert ids_in(table) == [expected.input_ids, None]
    assert table["assistant_masks"].to_pylist() == [expected.assistant_masks, None]


@pytest.mark.parametrize("format", ["arrow", None])
def test_datasets_map_caches_it(tmp_path, format):
    datasets.Dataset.from_dict({"prompt": TEXTS}).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path).with_format(format)
    first, second = (dataset.map(Tokenize(GPT2), batched=True) for _ in range(2))
    assert first.with_format(None)["tokenized_prompt"][:] == stock(GPT2)(TEXTS).input_ids
    assert first.cache_files == second.cache_files != []


def test_datasets_json_feature():
    model = str(folder_of("smollm2"))
    chats = [RECORDS[0]["messages"], RECORDS[2]["messages"]]
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    dataset = datasets.Dataset.from_dict({"messages": chats}, features)
    stage = Tokenize(model, chat_template_kwargs={"chat_template": TEMPLATE, "add_generation_prompt": False})
    mapped = dataset.with_format("arrow").map(stage, batched=True).with_format(None)
    assert (
        mapped["tokenized_prompt"][:]
        == stock(model).apply_chat_template(chats, chat_template=TEMPLATE).input_ids
    )


def test_the_fingerprint_follows_files_and_options_and_not_the_process(tmp_path):
    shutil.copytree(BERT, tmp_path, dirs_exist_ok=True)
    fingerprint = datasets.fingerprint.Hasher.hash
    stage = Tokenize(str(tmp_path))
    first = fingerprint(stage)
    stage(pa.table({"prompt": ["a"]}))
    assert fingerprint(stage) == first
    code = (
        "import sys, datasets, vllm_fasttok.ray as stages\n"
        "print(datasets.fingerprint.Hasher.hash(stages.Tokenize(sys.argv[1])))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == first

    assert fingerprint(Tokenize(str(tmp_path), max_length=9)) != first
    (tmp_path / "added_tokens.json").write_text('{"zebrafish": 30522}')
    assert fingerprint(Tokenize(str(tmp_path))) != first
