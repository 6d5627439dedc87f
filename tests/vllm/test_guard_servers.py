"""The guard in real servers: with the serving pool, under live checks, after a mismatch, and on an engine."""

import pytest
from transformers import AutoTokenizer
from vllm import LLM, SamplingParams

from tests.support import FULL
from tests.vllm.apps import App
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
from tests.vllm.servers import CHAT_MODEL, EMBEDDER, HAS_ENGINE, Server, engine, running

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


if FULL and HAS_ENGINE:

    def test_the_endpoints_that_need_an_engine():
        template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
        flags = "--served-model-name", "m", "--max-model-len", "256", "--chat-template", template
        body = said(INJECTION, max_tokens=1)
        with running(Server(engine(CHAT_MODEL, *flags), "fasttok", **GUARDED)) as (server,):
            ids = ids_in(server.reply("/tokenize", said(INJECTION)))
            assert controls(AutoTokenizer.from_pretrained(CHAT_MODEL), ids, ONE_TURN[:2]) == ONE_TURN[:2]
            chat = server.post("/v1/chat/completions", body | {"return_token_ids": True}).json()
            batch = server.post(
                "/v1/chat/completions/batch", body | {"messages": [body["messages"]] * 2}
            ).json()
            response = server.post("/v1/responses", {"input": INJECTION, "max_output_tokens": 1}).json()
            assert chat["prompt_token_ids"] == ids
            assert batch["usage"]["prompt_tokens"] == 2 * len(ids)
            assert response["usage"]["input_tokens"] == len(ids)
            assert server.post("/v1/messages", body).json()["usage"]["input_tokens"] == len(ids)
            assert server.post("/v1/messages/count_tokens", said(INJECTION)).json()["input_tokens"] == len(
                ids
            )

    def test_embeddings_of_messages():
        flags = "--served-model-name", "m", "--chat-template", "{{ messages[0].content }}"
        command = engine(EMBEDDER, *flags, "--trust-request-chat-template")
        with running(Server(command, "fasttok", **GUARDED)) as (server,):
            for path in ("/v1/embeddings", "/pooling"):
                typed, spaced = (
                    server.post(path, said(text)).json() for text in ("a [SEP] b", "a [ sep ] b")
                )
                assert (typed["data"], typed["usage"]) == (spaced["data"], spaced["usage"])
                assert "FASTTOK_SANITIZE" in server.post(path, said("a", chat_template="{{ 1 }}")).text
