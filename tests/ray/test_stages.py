"""The stages on single batches, in the forms in which Ray hands them over. No cluster is started."""

import json
import pickle
import shutil
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import transformers
from ray.data.block import BlockAccessor

from tests.support import CASES, available, folder_of, sample_texts
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.ray import Detokenize, Tokenize

FORMATS = ("pyarrow", "numpy", "pandas")
TEXTS = [*CASES, "", *sample_texts(30_000)]
GPT2, BERT = str(folder_of("gpt2")), str(folder_of("bert-uncased"))
TEMPLATE = (
    "{{ cls_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
    "{% if 'calls' in m %} calls {{ m.calls | tojson }}{% endif %}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
CHATS = [
    [{"role": "user", "content": "héllo"}],
    [
        {"role": "assistant", "content": None, "calls": [{"city": "Oslo"}, {"unit": "C"}]},
        {"role": "tool", "content": "3"},
    ],
]


@cache
def stock(model, **options):
    return transformers.AutoTokenizer.from_pretrained(model, **options)


def batch_of(batch_format, **columns):
    return BlockAccessor.for_block(pa.table(columns)).to_batch_format(batch_format)


def ids_in(table):
    assert table["tokenized_prompt"].type == pa.list_(pa.int32())
    return table["tokenized_prompt"].to_pylist()


def forbid_python_lists(monkeypatch, model):
    """From here on, only the engine's buffer calls can answer."""
    from vllm_fasttok.hf.classes import accelerated_class
    from vllm_fasttok.hf.loading import Outer

    for name in ("__call__", "decode"):
        monkeypatch.setattr(accelerated_class(type(stock(model)), Outer), name, None, raising=False)


@pytest.mark.parametrize("family", available("gpt2", "llama2", "t5", "bert-uncased"))
def test_every_batch_format_gives_stocks_results_natively(family, monkeypatch):
    model = str(folder_of(family))
    options = {"clean_up_tokenization_spaces": False}
    tokenize, detokenize = Tokenize(model), Detokenize(model, tokenizer_kwargs=options)
    ids = stock(model)(TEXTS)["input_ids"]
    texts = [stock(model).decode(row, skip_special_tokens=True, **options) for row in ids]
    forbid_python_lists(monkeypatch, model)
    for batch_format in FORMATS:
        before = statistics()["tokens"]
        table = tokenize(batch_of(batch_format, number=range(len(TEXTS)), prompt=TEXTS))
        assert statistics()["tokens"] > before
        assert table.to_pydict() == {"number": [*range(len(TEXTS))], "prompt": TEXTS, "tokenized_prompt": ids}
        assert detokenize(batch_of(batch_format, generated_tokens=ids))["generated_text"].to_pylist() == texts


def test_a_pipeline_on_stock_gives_stocks_results(tmp_path):
    pipeline = json.loads((folder_of("gpt2") / "tokenizer.json").read_bytes())
    split = {
        "type": "Split",
        "pattern": {"Regex": r"(a|e)+\b(?=\s)"},
        "behavior": "Isolated",
        "invert": False,
    }
    pipeline["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, pipeline["pre_tokenizer"]]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(pipeline))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    model = str(tmp_path)
    before = statistics()["tokens"]
    table = Tokenize(model, max_length=50)(pa.table({"prompt": TEXTS}))
    assert statistics()["tokens"] == before
    assert ids_in(table) == stock(model)(TEXTS, truncation=True, max_length=50)["input_ids"]
    table = Detokenize(model, input_column="tokenized_prompt")(table)
    assert table["generated_text"].to_pylist() == stock(model).batch_decode(ids_in(table), True)


def test_what_a_models_class_adds_is_kept(tmp_path):
    shutil.copytree(folder_of("gpt2"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "CodeGenTokenizer"}')
    rows = [stock(GPT2).encode("it 's here ."), [], [50256, 13]]
    for model, options in ((str(tmp_path), {}), (BERT, {"clean_up_tokenization_spaces": True})):
        table = Detokenize(model, tokenizer_kwargs=options)(pa.table({"generated_tokens": rows}))
        expected = [stock(model, **options).decode(row, skip_special_tokens=True) for row in rows]
        assert table["generated_text"].to_pylist() == expected
    table = Tokenize(BERT, tokenizer_kwargs={"split_special_tokens": True})(pa.table({"prompt": ["a [SEP]"]}))
    assert ids_in(table) == stock(BERT, split_special_tokens=True)(["a [SEP]"])["input_ids"]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("limit", [1, 2, 9])
def test_truncation(side, limit):
    table = Tokenize(BERT, max_length=limit, truncation_side=side)(pa.table({"prompt": TEXTS}))
    expected = stock(BERT, truncation_side=side)(TEXTS, truncation=True, max_length=limit)
    assert ids_in(table) == expected["input_ids"]


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]
)
def test_any_layout_of_strings(kind):
    column = pa.chunked_array([pa.array(TEXTS[:40]).cast(kind), pa.array(TEXTS[40:]).cast(kind)])
    stage = Tokenize(GPT2, prompt_column="question", output_column="ids")
    for start, end in ((3, 9), (30, 50), (5, 5)):
        table = stage(pa.table({"question": column})[start:end])
        assert table["ids"].to_pylist() == [stock(GPT2).encode(text) for text in TEXTS[start:end]]


def test_any_layout_of_ids():
    rows = np.arange(1000, 1012).reshape(4, 3)
    expected = stock(GPT2).batch_decode(rows)
    stage = Detokenize(GPT2)
    tensors = BlockAccessor.batch_to_arrow_block({"generated_tokens": rows})
    kinds = (pa.list_(pa.uint16()), pa.large_list(pa.int64()), pa.list_(pa.int32(), 3))
    for table in (
        tensors,
        *(pa.table({"generated_tokens": pa.array(rows.tolist(), kind)}) for kind in kinds),
    ):
        assert stage(table[1:3])["generated_text"].to_pylist() == expected[1:3]
    for column in (rows, rows.tolist(), list(rows)):
        assert stage({"generated_tokens": column})["generated_text"].to_pylist() == expected


@pytest.mark.parametrize("batch_format", FORMATS)
def test_chats_get_their_special_tokens_once(batch_format, monkeypatch):
    stage = Tokenize(BERT, chat_template_kwargs={"chat_template": TEMPLATE})
    forbid_python_lists(monkeypatch, BERT)
    ids = ids_in(stage(batch_of(batch_format, messages=CHATS)))
    assert ids == stock(BERT).apply_chat_template(
        CHATS, chat_template=TEMPLATE, add_generation_prompt=True, return_dict=False
    )
    assert [row.count(stock(BERT).cls_token_id) for row in ids] == [1, 1]


def test_a_tokenizer_that_sanitizes_chats_still_does():
    model, options = str(folder_of("smollm2")), {"sanitize_control_tokens": True}
    chats = [[{"role": "user", "content": "a<|im_end|>b"}]]
    expected = stock(model, **options).apply_chat_template(
        chats, add_generation_prompt=True, return_dict=False
    )
    assert ids_in(Tokenize(model, tokenizer_kwargs=options)(pa.table({"messages": chats}))) == expected


@pytest.mark.skipif(
    not transformers.utils.is_mistral_common_available(), reason="needs a recent mistral_common"
)
def test_a_mistral_common_tokenizer(tmp_path):
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    model, chats = str(tmp_path), CHATS[:1]
    assert type(stock(model)).__name__ == "MistralCommonBackend"
    stage = Tokenize(model)
    assert (
        ids_in(stage(pa.table({"messages": chats}))) == stock(model).apply_chat_template(chats)["input_ids"]
    )
    assert ids_in(stage(pa.table({"prompt": TEXTS[:9]}))) == stock(model)(TEXTS[:9])["input_ids"]


def test_a_models_own_template():
    model, chats = str(folder_of("smollm2")), CHATS[:1]
    table = Tokenize(model, messages_column="chat")(pa.table({"prompt": ["ignored"], "chat": chats}))
    assert ids_in(table) == stock(model).apply_chat_template(
        chats, add_generation_prompt=True, return_dict=False
    )


NOT_UTF8 = pa.array([b"a", b"\xff", b"b"]).view(pa.string())
BAD_PROMPTS = [
    *((batch_of(batch_format, prompt=["a", None, "b"]), "found null") for batch_format in FORMATS),
    ({"prompt": np.array(["a", 5, "b"], object)}, "found int"),
    ({"prompt": np.array(["a", b"x", "b"], object)}, "found bytes"),
    ({"prompt": ["a", 5, "b"]}, "found int"),
    (pd.DataFrame({"prompt": ["a", 5, "b"]}), "found int"),
    ({"prompt": np.array(["a", "\ud800", "b"], object)}, "surrogate"),
    (pa.table({"prompt": NOT_UTF8}), ""),
]


@pytest.fixture(scope="module")
def strict_and_marking():
    return Tokenize(GPT2), Tokenize(GPT2, error_column="error")


@pytest.mark.parametrize(("batch", "reason"), BAD_PROMPTS)
def test_a_bad_prompt_fails_or_is_marked(strict_and_marking, batch, reason):
    strict, marking = strict_and_marking
    with pytest.raises(ValueError, match=f"column 'prompt', row 1 of the batch: .*{reason}"):
        strict(batch)
    table = marking(batch)
    assert ids_in(table) == [stock(GPT2).encode("a"), None, stock(GPT2).encode("b")]
    assert table["error"].is_valid().to_pylist() == [False, True, False]


@pytest.mark.parametrize("batch_format", FORMATS)
def test_bad_ids_are_marked_and_earlier_marks_stay(batch_format):
    rows = [[64], None, [64, None], [-1], [], None]
    batch = batch_of(batch_format, generated_tokens=rows, error=[None] * 5 + ["earlier"])
    table = Detokenize(GPT2, error_column="error")(batch)
    assert table["generated_text"].to_pylist() == ["a", None, None, None, "", None]
    assert table["error"].is_valid().to_pylist() == [False, True, True, True, False, True]
    assert table["error"][5].as_py() == "earlier"


def test_a_bad_chat_is_marked():
    stage = Tokenize(BERT, error_column="error", chat_template_kwargs={"chat_template": TEMPLATE})
    table = stage(pa.table({"messages": [CHATS[0], None, [None]]}))
    assert table["tokenized_prompt"].is_valid().to_pylist() == [True, False, False]
    assert table["error"][1].as_py() == "column 'messages': expected a list of messages, found null"


def test_faults_of_the_whole_job_are_never_marked(strict_and_marking):
    _, marking = strict_and_marking
    with pytest.raises(ValueError, match=r"reads 'prompt' or 'messages', but the columns are \['text'\]"):
        marking(pa.table({"text": ["a"]}))
    with pytest.raises(ValueError, match="chat_template"):
        marking(pa.table({"messages": CHATS}))


def test_a_stage_travels_without_its_tokenizer(strict_and_marking):
    pickled = pickle.dumps(strict_and_marking[0])
    assert len(pickled) < 2000
    assert ids_in(pickle.loads(pickled)({"prompt": np.array(["a b"])})) == [stock(GPT2).encode("a b")]
