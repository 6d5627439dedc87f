"""Tokenize gives apply_chat_template's ids for a chat as it was written, or refuses it."""

import datetime
import json
import shutil

import pyarrow as pa
import pytest

from tests.ray.test_stages import BERT, FORMATS, batch_of, ids_in, stock
from tests.support import folder_of
from tests.tool_chats import RECORDS, TEMPLATE, jsonl_of
from vllm_fasttok.ray import Tokenize

MODEL = str(folder_of("smollm2"))
JOB_TOOLS = [{"name": "of the job"}]


def stock_ids(records, tools=None):
    return [
        stock(MODEL).apply_chat_template(
            record["messages"],
            tools=record.get("tools", tools),
            chat_template=TEMPLATE,
            add_generation_prompt=True,
            return_dict=False,
        )
        for record in records
    ]


@pytest.fixture(scope="module")
def stage():
    return Tokenize(MODEL, chat_template_kwargs={"chat_template": TEMPLATE, "tools": JOB_TOOLS})


def as_text(values):
    return pa.array([None if value is None else json.dumps(value) for value in values])


def as_list_of_text(values):
    return pa.array([None if value is None else [*map(json.dumps, value)] for value in values])


def as_json(values):
    return as_text(values).cast(pa.json_())


def as_list_of_json(values):
    return as_list_of_text(values).cast(pa.list_(pa.json_()))


@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize("form", [as_text, as_list_of_text, as_json, as_list_of_json])
def test_lossless_forms(stage, form, batch_format):
    columns = {key: form([record.get(key) for record in RECORDS]) for key in ("messages", "tools")}
    assert ids_in(stage(batch_of(batch_format, **columns))) == stock_ids(RECORDS, JOB_TOOLS)


def test_json_inside_a_struct(stage):
    call = {"name": "f", "arguments": {"n": 2, "x": None}}
    chat = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    stored = [{**chat[0], "tool_calls": [{**call, "arguments": json.dumps(call["arguments"])}]}]
    call_type = pa.struct({"name": pa.string(), "arguments": pa.json_()})
    kind = pa.list_(
        pa.struct({"role": pa.string(), "content": pa.string(), "tool_calls": pa.list_(call_type)})
    )
    table = pa.table({"messages": pa.array([stored]).cast(kind)})
    assert ids_in(stage(table)) == stock_ids([{"messages": chat}], JOB_TOOLS)


CHANGED = {
    "arguments": {"messages": [RECORDS[0]["messages"]]},
    "schemas": {"messages": [RECORDS[2]["messages"]], "tools": [[{"name": "f"}]]},
    "dates": {"messages": [[{"role": "user", "content": datetime.datetime(2031, 3, 9)}]]},
    "results": {"messages": [[{"role": "tool", "content": {"b": "1", "a": "2"}}]]},
}


@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize("part", CHANGED)
def test_what_arrow_may_have_changed_is_refused(stage, part, batch_format):
    with pytest.raises(ValueError, match=r"Arrow structs.*read_chats"):
        stage(batch_of(batch_format, **CHANGED[part]))


def test_what_read_chats_reads_is_unchanged(stage, tmp_path, monkeypatch):
    """Its tasks are run here; test_cluster.py runs them on Ray."""
    from vllm_fasttok.ray import read_chats

    monkeypatch.setattr("ray.data.read_datasource", lambda source: source.get_read_tasks(4))
    (tmp_path / "chats.jsonl").write_bytes(jsonl_of(RECORDS))
    (table,) = [table for task in read_chats(tmp_path / "chats.jsonl") for table in task()]
    assert table["day"].to_pylist() == [record["day"] for record in RECORDS]
    assert ids_in(stage(table)) == stock_ids(RECORDS, JOB_TOOLS)


def test_a_template_that_only_the_processor_has(tmp_path):
    shutil.copytree(BERT, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    chats = [RECORDS[2]["messages"]]
    assert ids_in(Tokenize(str(tmp_path))(pa.table({"messages": chats}))) == stock(BERT).apply_chat_template(
        chats, chat_template=TEMPLATE, add_generation_prompt=True, return_dict=False
    )
