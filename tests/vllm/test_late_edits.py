"""Each caller sees the tokenizer that it would see under `auto`, whatever is edited and when."""

import asyncio
import copy

import pytest
from tokenizers import normalizers, processors
from vllm.tokenizers import cached_tokenizer_from_config

from tests.support import available, folder_of
from tests.vllm.renderers import both, chat_params, core_work, model_folder, outcome

TEXT = "Hello world <new> " + "a" * 30
TEMPLATE = "{{ eos_token }}{% for m in messages %}{{ m.content }}{% endfor %}"


def without_bos(tokenizer):  # as PaliGemma's processor does
    tokenizer.add_bos_token = False


def set_on_backend(name, value):
    return lambda tokenizer: setattr(tokenizer.backend_tokenizer, name, value)


def edit_the_model(tokenizer):
    model = tokenizer.backend_tokenizer.model
    if hasattr(model, "max_input_chars_per_word"):
        model.max_input_chars_per_word = 5
    elif hasattr(model, "ignore_merges"):
        model.ignore_merges = not model.ignore_merges


EDITS = {
    "BOS": without_bos,
    "added token": lambda tokenizer: tokenizer.add_tokens(["<new>"]),
    "special token": lambda tokenizer: tokenizer.add_special_tokens({"eos_token": "<new>"}),
    "attribute": lambda tokenizer: setattr(tokenizer, "truncation_side", "right"),
    "normalizer": set_on_backend("normalizer", normalizers.Replace("o", "0")),
    "template": set_on_backend("post_processor", processors.BertProcessing(("a", 7), ("b", 8))),
    "model": edit_the_model,
}


def all_that_is_seen(renderer):
    tokenizer, messages = renderer.tokenizer, [[{"role": "user", "content": TEXT}]]
    chat = chat_params(template=TEMPLATE)
    return {
        "completion": outcome(renderer.render_cmpl, [{"prompt": TEXT}]),
        "chat": outcome(asyncio.run, renderer.render_chat_async(messages, chat)),
        "call": tokenizer(TEXT, truncation=True, max_length=6)["input_ids"],
        "call on stock": tokenizer(TEXT, truncation=True, max_length=9, an_unknown_option=1).data,
        "id": tokenizer.convert_tokens_to_ids("<new>"),
        "text": tokenizer.decode([len(tokenizer), 500]),
        "tokens": tokenizer.tokenize(TEXT),
        "backend": tokenizer.backend_tokenizer.token_to_id("<new>"),
        "as loaded": cached_tokenizer_from_config(renderer.model_config).encode(TEXT),
    }


@pytest.mark.parametrize("family", [[*available("llama2"), "roberta"][0], "bert-uncased"])
def test_edits_after_the_renderer_is_built(family, tmp_path):
    renderers = both(model_folder(tmp_path), tokenizer=str(copy_of(family, tmp_path)))
    before = all_that_is_seen(renderers[0])
    for name, edit in EDITS.items():
        for renderer in renderers:
            edit(renderer.tokenizer)
        with core_work() as work:
            stock, fast = map(all_that_is_seen, renderers)
        assert fast == stock and work["calls"] >= 3, name
    assert stock["completion"] == before["completion"] and stock["tokens"] != before["tokens"]
    stock_copy, fast_copy = (copy.copy(renderer.tokenizer) for renderer in renderers)
    assert fast_copy.encode(TEXT) == stock_copy.encode(TEXT) != before["as loaded"]


def copy_of(family, tmp_path):
    """Under a new name, since vLLM keeps the tokenizers that it has loaded."""
    (link := tmp_path / "tokenizer").symlink_to(folder_of(family))
    return link
