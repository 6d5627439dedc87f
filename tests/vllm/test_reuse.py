"""Chat reuse, and vLLM's promise about cache_salt on every path: a salted text leaves no shared trace."""

import asyncio

import pytest
from vllm import PoolingParams
from vllm.entrypoints.pooling.scoring.io_processor import CrossEncoderIOProcessor
from vllm.renderers.chat_utils import ChatTemplateConfig

from tests.vllm.renderers import build, chat_params, core_work, new_words
from tests.vllm.servers import CHAT_MODEL, RERANKER
from tests.vllm.workloads import chat


@pytest.fixture(scope="module")
def renderer():
    return build(CHAT_MODEL, "fasttok")


@pytest.fixture(scope="module")
def scorer():
    renderer = build(RERANKER, "fasttok")
    return CrossEncoderIOProcessor(renderer.config, renderer, ChatTemplateConfig())


def reused_share(renderer, messages, salt=None):
    with core_work() as work:
        asyncio.run(renderer.render_chat_async([messages], chat_params(), prompt_extras={"cache_salt": salt}))
    return work["reused_bytes"] / sum(len(message["content"].encode()) for message in messages)


def test_a_turn_costs_its_new_text(renderer):
    messages = chat(18_000, "turns")["messages"]
    assert reused_share(renderer, messages[:-2]) < 0.05
    assert reused_share(renderer, messages) > 0.7


def test_turns_are_shared_only_within_a_salt(renderer):
    messages = chat(18_000, "salts")["messages"]
    shares = [reused_share(renderer, messages, salt) for salt in ("a", "b", None, "c", "a")]
    assert max(shares[:4]) < 0.05 and shares[4] > 0.9


@pytest.mark.parametrize(("prefix_caching", "setting"), [(False, "1"), (True, "0")])
def test_reuse_can_be_off(prefix_caching, setting, monkeypatch):
    monkeypatch.setenv("FASTTOK_REUSE", setting)
    renderer, messages = build(CHAT_MODEL, "fasttok", prefix_caching), chat(9000, setting)["messages"]
    assert [reused_share(renderer, messages) for _ in range(2)] == [0, 0]


def assert_only_unsalted_words_are_kept(send, tokenizer, seed):
    def misses(text):
        with core_work() as work:
            tokenizer.encode(text)
        return work["word_misses"]

    secret, public = new_words(f"secret {seed}"), new_words(f"public {seed}")
    send(secret, "tenant")
    send(public, None)
    assert misses(secret) >= 195
    assert misses(public) < 50


def user_says(text):
    return [[{"role": "user", "content": text}]]


PATHS = {
    "chat": lambda r, text, extras: r.render_chat(user_says(text), chat_params(), prompt_extras=extras),
    "chat, async": lambda r, text, extras: r.render_chat_async(
        user_says(text), chat_params(), prompt_extras=extras
    ),
    "chat as ids": lambda r, text, extras: r.render_chat_async(
        user_says(text), chat_params(tokenize=True), prompt_extras=extras
    ),
    "completion or pooling": lambda r, text, extras: r.render_cmpl([{"prompt": text}], prompt_extras=extras),
    "salt in the prompt": lambda r, text, extras: r.render_cmpl([{"prompt": text} | extras]),
    "on the loop": lambda r, text, extras: r.render_cmpl_async([{"prompt": text}], prompt_extras=extras),
    "in a thread": lambda r, text, extras: r.render_cmpl_async(
        [{"prompt": text + " a" * 5000}], prompt_extras=extras
    ),
    "batch": lambda r, text, extras: r.render_cmpl_async(
        [{"prompt": text}, {"prompt": " a" * 5000}], prompt_extras=extras
    ),
}


@pytest.mark.parametrize("path", PATHS)
def test_salted_words_stay_out_of_the_shared_cache(renderer, path):
    def send(text, salt):
        result = PATHS[path](renderer, text, {"cache_salt": salt})
        if asyncio.iscoroutine(result):
            asyncio.run(result)

    assert_only_unsalted_words_are_kept(send, renderer.tokenizer, path)


def test_salted_scoring_stays_out_of_the_shared_cache(scorer):
    def send(text, salt):
        params = scorer.renderer.default_cmpl_tok_params.with_kwargs(truncate_prompt_tokens=512)
        for start in range(0, len(text), 400):  # whole words, and few enough for the model
            scorer.render(
                {
                    "data_1": "query",
                    "data_2": text[start : start + 400],
                    "tok_params": params,
                    "chat_template": None,
                    "chat_template_content_format": "auto",
                    "max_tokens_per_query": 0,
                    "max_tokens_per_doc": 500,
                    "prompt_extras": {"cache_salt": salt},
                    "params": PoolingParams(),
                    "lora_requests": None,
                    "priorities": 0,
                }
            )

    assert_only_unsalted_words_are_kept(send, scorer.tokenizer, "scoring")


@pytest.mark.parametrize("method", ["__call__", "encode", "tokenize"])
def test_a_call_from_no_known_request_is_treated_as_salted(renderer, method):
    text = new_words(method)
    getattr(renderer.tokenizer, method)(text)
    with core_work() as work:
        renderer.tokenizer.encode(text)
    assert work["word_misses"] >= 195
