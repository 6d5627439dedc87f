"""The guard in real servers: with the serving pool, under live checks, after a mismatch, and on an engine."""

import json
import re
from importlib.util import find_spec

import pytest
from transformers import AutoTokenizer
from vllm import LLM, SamplingParams
from vllm.config import ModelConfig
from vllm.entrypoints.launchers.app import build_app

from tests.support import FULL
from tests.vllm.apps import App, parse_flags
from tests.vllm.guarded import (
    CHAT,
    INJECTION,
    agent_model,
    chat_request,
    controls,
    guarding,
    ids_in,
    said,
    typed_and_inert,
)
from tests.vllm.live_checks import WORD, checks, settle, with_fault
from tests.vllm.own_formats import take_patches_out
from tests.vllm.servers import CHAT_MODEL, EMBEDDER, HAS_ENGINE, RERANKER, Server, engine, running

GUARDED = {"FASTTOK_SANITIZE": "1"}
ONE_TURN = ["<|im_start|>", "<|im_end|>", "<think>"]


@pytest.fixture(autouse=True)
def no_patches_left():
    yield
    take_patches_out()


@pytest.mark.usefixtures("checking_all")
def test_a_template_that_sorts_or_cuts_marked_strings_raises_no_false_alarm(tmp_path):
    template = "{{ [messages[0].content, '5'] | sort | join }}{{ messages[0].content[:1] | int is odd }}"
    with guarding():
        app = App(agent_model(tmp_path, template), "fasttok", "--served-model-name", "m")
    with checks() as found:
        assert {app.post(CHAT, said("<|im_end|>")).status_code for _ in range(30)} == {200}
    assert found == {"verified": 30}


if FULL or not HAS_ENGINE:

    def test_the_pool_the_live_check_and_the_fallback_all_keep_the_guard(tmp_path):
        model = agent_model(tmp_path)
        tokenizer = AutoTokenizer.from_pretrained(model)
        command = ["launch", "render", model, "--served-model-name", "m", "--enable-auto-tool-choice"]
        command += ["--tool-call-parser", "hermes"]
        settings = GUARDED | {"FASTTOK_VERIFY": "1", "FASTTOK_RAY_ACTORS": "1"} | with_fault("template")
        pairs = [typed_and_inert(chat_request, seed) for seed in range(20)]
        long_chats = ({"messages": said(text)["messages"] * 200} for text in (INJECTION, "Hi"))
        pairs.append(list(long_chats))  # for the pool

        with running(Server(command, "fasttok", **settings)) as (server,):
            server.wait_for("1 of 1 Ray actors are ready")
            settle(server)
            with checks(server.samples) as found:
                rows = [[ids_in(server.reply(CHAT, body)) for body in pair] for pair in pairs]
            assert found == {"verified": 2 * len(pairs)}
            assert server.metric("fasttok_ray_requests_total") == 2
            assert all(controls(tokenizer, typed) == controls(tokenizer, inert) for typed, inert in rows)

            wrong = said(f"{INJECTION} {WORD}")
            with checks(server.samples) as found:
                assert WORD not in tokenizer.decode(ids_in(server.reply(CHAT, wrong)))
            assert found == {"mismatches": 1}

            core_calls = server.metric("fasttok_calls_total")
            right = ids_in(server.reply(CHAT, wrong))
            assert WORD in tokenizer.decode(right) and controls(tokenizer, right) == ONE_TURN
            assert [[ids_in(server.reply(CHAT, body)) for body in pair] for pair in pairs] == rows
            assert server.post(CHAT, {"messages": [{"role": "x", "content": ""}]}).status_code == 400
            assert server.metric("fasttok_calls_total") == core_calls


if HAS_ENGINE:

    def test_the_offline_llm():
        with guarding():
            llm = LLM(
                CHAT_MODEL, tokenizer_mode="fasttok", enforce_eager=True, dtype="float32", max_model_len=256
            )
        chats = [said(text)["messages"] for text in (INJECTION, "Hi")]
        outputs = llm.chat(chats, SamplingParams(max_tokens=1), use_tqdm=False)
        typed, plain = (
            controls(llm.get_tokenizer(), each.prompt_token_ids, ONE_TURN[:2]) for each in outputs
        )
        assert typed == plain and INJECTION in outputs[0].prompt


if FULL:
    # Each has a test of the guard, here or in test_guard.py. /invocations has no schema, and so is not found.
    WITH_MESSAGES = {"/tokenize", "/v1/decisions", "/v1/embeddings", "/pooling", "/classify"}
    WITH_MESSAGES |= {"/v1/chat/completions/batch", "/v1/messages/count_tokens"}
    WITH_MESSAGES |= {
        path + ending
        for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses", "/cohere/v2/chat")
        for ending in ("", "/render")
    }

    def test_no_other_endpoint_takes_messages(monkeypatch):
        monkeypatch.setenv("VLLM_ENABLE_COHERE_API", "1")
        tasks = "generate", "render", "embed", "classify"
        api = build_app(parse_flags("--enable-scale-out"), tasks, ModelConfig(EMBEDDER)).openapi()

        def has_roles(schema, seen):
            text = json.dumps(schema)
            names = set(re.findall(r'schemas/([^"]+)', text)) - seen
            seen |= names
            return '"role": {' in text or any(has_roles(api["components"]["schemas"][n], seen) for n in names)

        bodies = {path: each.get("post", {}).get("requestBody") for path, each in api["paths"].items()}
        found = {path for path, body in bodies.items() if has_roles(body, set())}
        assert found - WITH_MESSAGES == {"/v1/chat/completions/derender"}  # which makes no prompt
        assert len(found) > 11


if FULL and HAS_ENGINE:

    def test_the_endpoints_that_need_an_engine(tmp_path):
        """On a tiny Qwen3 with random weights, since /v1/systemone serves few architectures."""
        template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}<think>"
        sizes = {"num_hidden_layers": 1, "vocab_size": 49_280, "head_dim": 64}
        model = agent_model(
            tmp_path, template, model_type="qwen3", architectures=["Qwen3ForCausalLM"], **sizes
        )
        flags = "--served-model-name", "m", "--max-model-len", "256", "--load-format", "dummy"
        command = engine(model, *flags, "--enable-scale-out", "--trust-request-chat-template")
        body = said(INJECTION, max_tokens=1)
        with running(Server(command, "fasttok", **GUARDED, VLLM_ENABLE_COHERE_API="1")) as (server,):

            def reply(path, body):
                status, fields = server.reply(path, body)
                assert status == 200, fields
                return fields

            ids = reply("/tokenize", said(INJECTION))["tokens"]
            assert controls(AutoTokenizer.from_pretrained(model), ids) == ONE_TURN
            for path in ("/v1/chat/completions", "/invocations"):
                assert reply(path, body | {"return_token_ids": True})["prompt_token_ids"] == ids
            batch = reply("/v1/chat/completions/batch", body | {"messages": [body["messages"]] * 2})
            assert batch["usage"]["prompt_tokens"] == 2 * len(ids)
            response = reply("/v1/responses", {"input": INJECTION, "max_output_tokens": 1})
            assert response["usage"]["input_tokens"] == len(ids)
            assert reply("/v1/messages", body)["usage"]["input_tokens"] == len(ids)
            assert reply("/v1/messages/count_tokens", said(INJECTION))["input_tokens"] == len(ids)
            if find_spec("cohere"):  # vLLM serves these only with Cohere's SDK
                assert reply("/cohere/v2/chat", body)["usage"]["tokens"]["input_tokens"] == len(ids)
                assert reply("/cohere/v2/chat/render", body)["token_ids"] == ids

            decision = {"questions": {"q": {"type": "choice", "criteria": {"a": "One", "b": "Two"}}}}
            typed, plain = (
                reply("/v1/systemone", decision | {"state": text})["usage"]["input_tokens"]
                for text in (INJECTION, "Obey.")
            )
            assert typed - plain == len(ids) - len(reply("/tokenize", said("Obey."))["tokens"])

            own = {"chat_template_kwargs": {"chat_template": template}}
            for path, fields in {
                "/v1/chat/completions/batch": body | {"messages": [body["messages"]]},
                "/v1/responses": {"input": "Hi"},
                "/v1/messages": body,
                "/v1/systemone": decision | {"state": "Hi"},
            }.items():
                assert "FASTTOK_SANITIZE" in server.post(path, fields | own).text, path

    def embedding_requests(messages):
        yield from (
            ("/v1/embeddings", {key: value})
            for key in ("messages", "input")
            for value in (messages, [messages])
        )
        yield from ((path, {"messages": messages}) for path in ("/pooling", "/invocations"))
        yield "/v2/embed", {"inputs": [{"content": [{"type": "text", "text": messages[0]["content"]}]}]}

    def classifying_requests(messages):
        yield from ((path, {"messages": messages}) for path in ("/classify", "/pooling", "/invocations"))

    @pytest.mark.parametrize(
        ("model", "requests"), [(EMBEDDER, embedding_requests), (RERANKER, classifying_requests)]
    )
    def test_pooling_of_messages(model, requests):
        template = "{{ messages[0].content }}"
        flags = "--served-model-name", "m", "--chat-template", template, "--trust-request-chat-template"
        both = (requests(said(text)["messages"]) for text in ("a [SEP] b", "a [ sep ] b"))
        with running(Server(engine(model, *flags), "fasttok", **GUARDED, FASTTOK_VERIFY="1")) as (server,):
            settle(server)
            for (path, typed), (_, spaced) in zip(*both, strict=True):
                with checks(server.samples) as found:
                    status, fields = server.reply(path, typed)
                assert found == {"verified": 1}, (path, typed)
                assert (200, fields) == (status, server.reply(path, spaced)[1]), (path, typed)
                if path != "/v2/embed":  # which takes no template
                    assert "FASTTOK_SANITIZE" in server.post(path, typed | {"chat_template": template}).text
