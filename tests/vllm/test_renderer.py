"""The renderer gives stock's engine inputs and stock's errors, on the core."""

import asyncio
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from vllm.renderers import TokenizeParams
from vllm.renderers.hf import HfRenderer
from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens

from tests.support import CASES, ROOT, available, folder_of
from tests.vllm.renderers import both, chat_params, core_work, model_folder, outcome
from tests.vllm.workloads import agent_chat, chat, prose
from vllm_fasttok.hf import engine_of
from vllm_fasttok.vllm.patches import table

OPTIONS = [
    {},
    {"add_special_tokens": False},
    {"do_lower_case": True},
    {"return_token_offsets": True},
    {"truncate_prompt_tokens": 50},
    {"truncate_prompt_tokens": 50, "needs_detokenization": True},
    {"truncate_prompt_tokens": 50, "truncation_side": "right"},
    {"truncate_prompt_tokens": -1, "truncation_side": "left", "return_token_offsets": True},
    {"max_total_tokens": 1000},  # too many tokens in the long prompts
    {"max_total_tokens": 10},  # too many characters
]


@pytest.fixture(scope="module", params=available("smollm2", "qwen3.5", "llama2"))
def pair(request, tmp_path_factory):
    return both(model_folder(tmp_path_factory.mktemp("model"), folder_of(request.param)))


def params(**options):
    return TokenizeParams(**{"max_total_tokens": 32_768} | options)


def in_loop(method):
    return lambda *args, **kwargs: asyncio.run(method(*args, **kwargs))


def assert_same(pair, name, make_arguments):
    """Both forms of a rendering method. Some versions edit the arguments, so each call gets its own."""
    stock, fast = pair
    expected = outcome(getattr(stock, name), *make_arguments())
    assert outcome(getattr(fast, name), *make_arguments()) == expected
    assert outcome(in_loop(getattr(fast, f"{name}_async")), *make_arguments()) == expected
    return expected


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_completions(pair, options):
    long = prose(20_000, 1)
    with core_work() as work:
        for texts in (["Hello, world"], [long], [long, "", long, prose(900, 2, "multilingual")]):
            assert_same(pair, "render_cmpl", lambda t=texts: ([{"prompt": x} for x in t], params(**options)))
    assert work["calls"] and not work["stock"]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_chats(pair, options):
    with core_work() as work:
        for messages in ([{"role": "user", "content": "Hi"}], chat(20_000, 3)["messages"]):
            assert_same(
                pair, "render_chat", lambda m=messages: ([m, m[:1]], chat_params(), params(**options))
            )
    assert work["calls"] and not work["stock"]


def test_hard_texts(pair):
    texts = [text for text in CASES if len(text) < 2000]
    inputs = assert_same(pair, "render_cmpl", lambda: ([{"prompt": text} for text in texts], params()))
    assert len(inputs) == len(texts)


def test_agent_chat(pair):
    def arguments():
        request = agent_chat(0, steps=10, tools=3)
        return [request["messages"]], chat_params(tools=request["tools"]), params()

    assert_same(pair, "render_chat", arguments)


def test_a_broken_text_fails_as_on_stock(pair):
    for texts in (["\ud800"], [prose(9000, 4), "a\udfffb"]):
        error = assert_same(pair, "render_cmpl", lambda t=texts: ([{"prompt": x} for x in t], params()))
        assert error[0] is TypeError
    messages = [{"role": "user", "content": "\ud800"}]
    assert assert_same(pair, "render_chat", lambda: ([messages], chat_params(), params()))[0] is TypeError


def test_each_text_is_encoded_once_and_a_list_as_one_batch(pair):
    texts = [prose(3000, seed) for seed in range(5)]
    with core_work() as work:
        inputs = asyncio.run(pair[1].render_cmpl_async([{"prompt": text} for text in texts]))
    assert (work["calls"], work["tokens"]) == (1, sum(len(item["prompt_token_ids"]) for item in inputs))
    with core_work() as work:
        asyncio.run(pair[1].render_chat_async([chat(20_000, 5)["messages"]], chat_params()))
    assert work["calls"] == 1


def test_a_text_that_vllm_refuses_by_length_is_never_encoded(pair):
    messages = [{"role": "user", "content": "x" * 100_000}]
    with core_work() as work:
        error = outcome(
            in_loop(pair[1].render_chat_async), [messages], chat_params(), params(max_total_tokens=10)
        )
    assert "characters" in error[1] and not work["calls"]


@pytest.mark.parametrize("odd", [7, -1, 299_999, 300_000, 1 << 32, 1 << 70, 2.5, None])
def test_id_validation(pair, odd):
    ids = [*range(500), odd, *range(500)]
    stock, fast = (outcome(lambda r=r: r.validate_token_ids(ids, parameter="p") or []) for r in pair)
    assert fast == stock
    assert table.ID_CHECK in pair[1].patches


def test_logprob_tokens(pair):
    stock, fast = (renderer.tokenizer for renderer in pair)
    ids = list(range(0, len(stock), 37))
    assert "_vllm_space_marker_cache" in vars(fast)  # found at start-up
    assert convert_ids_list_to_tokens(fast, ids) == convert_ids_list_to_tokens(stock, ids)


def test_it_looks_like_stock(pair):
    stock, fast = pair
    assert isinstance(fast, HfRenderer)
    assert type(fast).__module__ == type(stock).__module__
    assert type(fast.tokenizer).__name__ == type(stock.tokenizer).__name__
    for name in ("name_or_path", "max_token_id", "max_chars_per_token", "truncation_side", "init_kwargs"):
        assert getattr(fast.tokenizer, name) == getattr(stock.tokenizer, name)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_native(pair, clone):
    stock, fast = (renderer.tokenizer for renderer in pair)
    twin = clone(fast)
    assert engine_of(twin) and twin.max_token_id == stock.max_token_id
    assert twin.encode("Hello, world") == stock.encode("Hello, world")


def test_threads_keep_their_own_truncation_in_calls_that_fall_back_too(pair):
    stock, fast = (renderer.tokenizer for renderer in pair)
    text = prose(2000, 6)

    def call(tokenizer, job):
        unknown = {"an_unknown_option": 1} if job % 2 else {}  # which goes to stock
        return tokenizer(text, truncation=True, max_length=5 + job, **unknown)["input_ids"]

    with ThreadPoolExecutor(4) as pool, core_work() as work:
        results = list(pool.map(lambda job: call(fast, job), range(100)))
    assert results == [call(stock, job) for job in range(100)]
    assert work["calls"] == work["stock"] == 50


def test_a_tokenizer_that_0_1_1_pickled():
    tokenizer = pickle.loads((ROOT / "tests/stored/0.1.1-served.pickle").read_bytes())
    assert (
        engine_of(tokenizer) and tokenizer.encode("<s>abb a") == [3, 2, 1, 0] and tokenizer.max_token_id == 3
    )
