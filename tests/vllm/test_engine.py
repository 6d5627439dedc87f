"""On vLLM's CPU engine, `fasttok` and `auto` give the same output. The examples run here too."""

import json
import re
import runpy
import sys

import pytest
from transformers import AutoTokenizer
from vllm import LLM, SamplingParams

from tests.support import ROOT
from tests.vllm.live_checks import checks, settle
from tests.vllm.random_requests import MESSAGES, RESPONSES, RandomRequests
from tests.vllm.renderers import core_work
from tests.vllm.servers import CHAT_MODEL, EMBEDDER, HAS_ENGINE, RERANKER, Server, engine, running
from tests.vllm.workloads import prose

pytestmark = pytest.mark.skipif(not HAS_ENGINE, reason="needs vLLM's CPU engine")

CHAT, COMPLETION = "/v1/chat/completions", "/v1/completions"
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Köln", "東京"]}}, "required": ["city"]}
CITY["additionalProperties"] = False
QUESTION = {"messages": [{"role": "user", "content": "Name a city. 東京? Köln? 🙂"}]}
GENERATION = {
    "chat": (CHAT, QUESTION),
    "completion": (COMPLETION, {"prompt": ["def fib(n):", "Über die"], "echo": True, "n": 1}),
    "stream": (CHAT, QUESTION | {"stream": True}),
    "stop string": (COMPLETION, {"prompt": "1, 2, 3, 4,", "stop": [" 7"]}),
    "logprobs": (CHAT, QUESTION | {"logprobs": True, "top_logprobs": 5}),
    "prompt logprobs": (COMPLETION, {"prompt": "東京 is 🙂", "prompt_logprobs": 2, "logprobs": 2}),
    "bad words": (CHAT, QUESTION | {"bad_words": ["city", "The"], "cache_salt": "tenant"}),
    "JSON": (
        CHAT,
        QUESTION
        | {
            "max_tokens": 24,
            "response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}},
        },
    ),
    "tool call": (
        CHAT,
        QUESTION
        | {
            "max_tokens": 64,
            "parallel_tool_calls": False,
            "tools": [
                {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
            ],
            "tool_choice": {"type": "function", "function": {"name": "weather"}},
        },
    ),
}


def in_both_modes(command, **fast_environment):
    return running(
        Server(command, "auto"), Server(command, "fasttok", FASTTOK_VERIFY="1", **fast_environment)
    )


def same_reply(servers, path, body, tolerance=0.0):
    """Scores move in their last digits with the way that the scheduler happens to batch the inputs."""
    stock, fast = servers
    tokens = fast.metric("fasttok_tokens_total")
    status, expected = stock.reply(path, body)
    assert status == 200, expected
    settle(fast)
    with checks(fast.samples) as found:
        assert_close(fast.reply(path, body)[1], expected, tolerance)
    assert found.keys() == {"verified"}
    assert fast.metric("fasttok_tokens_total") > tokens and not fast.metric("fasttok_stock_calls_total")
    return expected


def assert_close(found, expected, tolerance):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other, tolerance)
    else:
        assert found == (pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected)


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="example")["main"]()


class TestGeneration:
    @pytest.fixture(scope="class")
    @classmethod
    def servers(cls):
        flags = ("--max-model-len", "2048", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
        with in_both_modes(engine(CHAT_MODEL, *flags), FASTTOK_RAY_ACTORS="1") as both:
            yield both

    @pytest.mark.parametrize("name", GENERATION)
    def test_same_output(self, servers, name):
        path, body = GENERATION[name]
        body = {"temperature": 0, "max_tokens": 8, "return_token_ids": True} | body
        if name == "stream":  # the tokens in one event depend on timing
            texts = [
                "".join(
                    event["choices"][0]["delta"].get("content") or "" for event in server.reply(path, body)[1]
                )
                for server in servers
            ]
            assert texts[0] and texts[1] == texts[0]
            return
        choice = same_reply(servers, path, body)["choices"][0]
        if name == "stop string":
            assert choice["stop_reason"] == " 7"
        elif name == "JSON":
            assert "city" in json.loads(choice["message"]["content"])
        elif name == "tool call":
            assert choice["message"].get("tool_calls"), choice
            assert "city" in json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"])

    def test_an_id_outside_the_vocabulary_is_refused(self, servers):
        stock, fast = (server.reply(COMPLETION, {"prompt": [5] * 400 + [49_152]}) for server in servers)
        assert fast == stock and stock[0] == 400

    def test_the_pool_starts_beside_the_engine(self, servers):
        servers[1].wait_for("1 of 1 Ray actors are ready")
        messages = [
            {"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}"} for turn in range(101)
        ]
        same_reply(servers, CHAT, {"messages": messages, "temperature": 0, "max_tokens": 2})
        assert servers[1].metric("fasttok_ray_requests_total") == 1

    def test_example(self, servers, monkeypatch, capsys):
        run_example("chat.py", monkeypatch, servers[1].url)
        assert "times faster" in capsys.readouterr().out

    def test_random_requests_to_the_generating_endpoints(self, servers):
        stock, fast = servers
        statuses = []
        for seed in range(90):
            path, body = RandomRequests(seed, CHAT_MODEL, own_templates=False).request(
                (CHAT, MESSAGES, RESPONSES)
            )
            if len(body) < 2500 and re.search(rb'_tokens": 1[,}]', body):  # a CPU is slow
                body = body.replace(b'{"model"', b'{"temperature": 0, "return_token_ids": true, "model"', 1)
                expected = stock.reply(path, body)
                assert fast.reply(path, body) == expected, seed
                statuses.append(expected[0])
        assert statuses.count(200) > 25 and statuses.count(400) > 5
        taken = fast.samples("fasttok_shortcuts_total")
        assert all(
            taken[key] > 5 for key in ("body-validation", "message-parsing", "id-check", "stream-seed")
        )

    def test_stopping_leaves_no_process(self, servers):
        assert servers[1].stop() == []


class TestReranker:
    @pytest.fixture(scope="class")
    @classmethod
    def servers(cls):
        with in_both_modes(engine(RERANKER)) as both:
            yield both

    @pytest.mark.parametrize(
        ("chars", "options"),
        [
            (200, {}),
            (200, {"cache_salt": "tenant"}),
            (8000, {"max_tokens_per_doc": 64}),
            (8000, {"max_tokens_per_doc": 32, "max_tokens_per_query": 3}),
            (8000, {"truncate_prompt_tokens": 48}),
        ],
        ids=str,
    )
    def test_same_scores(self, servers, chars, options):
        query, documents = "What is the capital of France?", [prose(chars, n) for n in range(3)]
        documents.append(prose(chars // 2, 3, "multilingual"))
        same_reply(servers, "/rerank", {"query": query, "documents": documents} | options, 1e-4)
        same_reply(servers, "/score", {"queries": query, "documents": documents} | options, 1e-4)

    def test_same_classification(self, servers):
        same_reply(servers, "/classify", {"input": [prose(200, 4), "Good"]}, 1e-4)

    def test_a_long_pair_is_refused(self, servers):
        stock, fast = (s.reply("/rerank", {"query": "q", "documents": [prose(8000, 5)]}) for s in servers)
        assert fast == stock and stock[0] == 400

    def test_example(self, servers, monkeypatch, capsys):
        run_example("rerank.py", monkeypatch, servers[1].url)
        assert "Paris" in capsys.readouterr().out.splitlines()[0]


def test_same_embeddings():
    texts = [prose(300, 0), prose(150, 1, "multilingual"), prose(300, 2, "code")]
    with in_both_modes(engine(EMBEDDER)) as servers:
        same_reply(servers, "/v1/embeddings", {"input": texts}, 1e-5)
        same_reply(servers, "/v1/embeddings", {"input": prose(9000, 3), "truncate_prompt_tokens": 100}, 1e-5)
        scoring = {"queries": "France", "documents": texts, "max_tokens_per_doc": 16}
        same_reply(servers, "/score", scoring, 1e-5)


def test_the_offline_llm_encodes_its_prompts_as_one_batch(monkeypatch):
    llm, outputs = run_example("offline_llm.py", monkeypatch)
    assert all(output.outputs[0].text for output in outputs)
    assert_one_batch(llm, lambda prompts: llm.generate(prompts, SamplingParams(max_tokens=1)), CHAT_MODEL)


def test_the_offline_embedder_does_too():
    llm = LLM(EMBEDDER, tokenizer_mode="fasttok", enforce_eager=True, dtype="float32")
    assert_one_batch(llm, llm.embed, EMBEDDER)


def assert_one_batch(llm, run, model):
    texts = [prose(80, n) for n in range(6)]
    with core_work() as work:
        outputs = run([*texts[:4], {"prompt": texts[4]}, {"prompt_token_ids": [1, 2]}, texts[5]])
    llm.llm_engine.engine_core.shutdown()
    expected = AutoTokenizer.from_pretrained(model)(texts)["input_ids"]
    assert [output.prompt_token_ids for output in outputs] == [*expected[:5], [1, 2], expected[5]]
    assert (work["calls"], work["stock"]) == (1, 0)
