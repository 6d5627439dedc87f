"""Chat reuse and the word cache show a client no more of other people's text than the prefix cache does."""

import asyncio
from functools import partial

import pytest
from vllm import PoolingParams
from vllm.config import LoRAConfig
from vllm.entrypoints.pooling.scoring.io_processor import CrossEncoderIOProcessor
from vllm.renderers.chat_utils import ChatTemplateConfig

from tests.vllm.apps import App
from tests.vllm.renderers import build, chat_params, core_work, new_words
from tests.vllm.servers import CHAT_MODEL, RERANKER
from tests.vllm.workloads import chat
from vllm_fasttok.core.scope import Scope, within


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


def test_a_turn_is_reused_only_after_the_same_history(renderer):
    messages = chat(18_000, "history")["messages"]
    reused_share(renderer, messages)
    assert reused_share(renderer, messages[2:]) < 0.05
    assert reused_share(renderer, [{"role": "user", "content": "Other"}, *messages[1:]]) < 0.05
    assert reused_share(renderer, messages) > 0.9


def test_nothing_is_reused_where_adapters_keep_prefixes_apart():
    renderer, messages = (
        build(CHAT_MODEL, "fasttok", lora_config=LoRAConfig()),
        chat(9000, "LoRA")["messages"],
    )
    assert [reused_share(renderer, messages) for _ in range(2)] == [0, 0]


def shared_misses(tokenizer, text):
    """How many of the text's words the shared cache lacks. A salt reads it and adds nothing."""
    with core_work() as work, within(Scope("probe")):
        tokenizer.encode(text)
    return work["word_misses"]


def assert_only_unsalted_words_are_kept(send, tokenizer, seed):
    misses = partial(shared_misses, tokenizer)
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


def assert_private(send, renderer, seed):
    """`send` neither finds the text of a public chat, nor leaves its own, nor finds its own again."""
    public, secret = new_words(f"public {seed}"), new_words(f"secret {seed}")
    asyncio.run(renderer.render_chat_async(user_says(public), chat_params()))
    for text in (public, secret, secret):
        with core_work() as work:
            send(text)
        assert work["word_misses"] >= 195 and not work["reused_bytes"]
    assert shared_misses(renderer.tokenizer, secret) >= 195 > 50 > shared_misses(renderer.tokenizer, public)


@pytest.mark.parametrize("method", ["__call__", "encode", "tokenize"])
def test_a_call_from_no_known_request_is_private(renderer, method):
    text = new_words(method)
    getattr(renderer.tokenizer, method)(text)
    assert shared_misses(renderer.tokenizer, text) >= 195
    if method != "tokenize":  # which runs on stock
        assert_private(getattr(renderer.tokenizer, method), renderer, method)


@pytest.mark.parametrize("path", PATHS)
def test_without_prefix_caching_every_request_is_private(renderer, uncached_renderer, path):
    def send(text):
        result = PATHS[path](uncached_renderer, text, {})
        if asyncio.iscoroutine(result):
            asyncio.run(result)

    assert_private(send, renderer, f"no prefix caching, {path}")


@pytest.fixture(scope="module")
def uncached_renderer():
    return build(CHAT_MODEL, "fasttok", prefix_caching=False)


@pytest.fixture(scope="module")
def app():
    return App(CHAT_MODEL, "fasttok")


@pytest.mark.parametrize("kind", ["chat", "long chat", "prompt"])
def test_tokenize_is_private(app, kind):
    def send(text):
        messages = user_says(text)[0] + user_says(" a" * 5000)[0] * (kind == "long chat")
        assert (
            app.reply("/tokenize", {"prompt": text} if kind == "prompt" else {"messages": messages})[0] == 200
        )

    assert_private(send, app.renderer, f"/tokenize {kind}")


def test_count_tokens_is_private(app):
    from vllm.entrypoints.anthropic.protocol import AnthropicCountTokensRequest
    from vllm.entrypoints.anthropic.serving import AnthropicServingMessages

    class WithoutEngine(AnthropicServingMessages):  # a render server lacks this endpoint
        _merge_inline_system = False

        def __init__(self):
            self.disabled_thinking_effort_resolver = self

        async def resolve_for(self, request):
            return "none"

        async def render_chat_request(self, request, **_):
            return await app.app.state.online_renderer.render_chat(request)

    def send(text):
        request = AnthropicCountTokensRequest(model=CHAT_MODEL, messages=user_says(text)[0])
        assert asyncio.run(WithoutEngine().count_tokens(request)).input_tokens > 200

    assert_private(send, app.renderer, "count_tokens")


def test_the_render_endpoint_reuses_turns_under_its_salt(app):
    def reused(salt):
        with core_work() as work:
            app.reply("/v1/chat/completions/render", chat(9000, "render") | {"cache_salt": salt})
        return work["reused_bytes"] > 8000

    assert [reused(salt) for salt in "aab"] == [False, True, False]


def test_nothing_is_shared_if_an_endpoint_cannot_be_made_private(renderer, monkeypatch):
    monkeypatch.setenv("FASTTOK_PATCHES_OFF", "private-count")
    unsure = build(CHAT_MODEL, "fasttok")
    monkeypatch.undo()
    build(CHAT_MODEL, "fasttok")  # which turns the patch on again
    assert_private(lambda text: unsure.render_chat(user_says(text), chat_params()), renderer, "unsure")
