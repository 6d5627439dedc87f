"""gpt-oss chats run on the core, with `auto`'s status, body and ids. Harmony brings its own vocabulary."""

from collections import Counter

import pytest
from openai_harmony import HarmonyEncoding
from transformers import AutoTokenizer
from vllm.config.lora import LoRAConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.parser import harmony_utils
from vllm.renderers.hf import HfRenderer

from tests.support import CASES, FULL, folder_of
from tests.vllm import own_formats
from tests.vllm.apps import App
from tests.vllm.live_checks import WORD, assert_all_verified, assert_caught, local_samples, saying
from tests.vllm.own_formats import CHAT, new_chat, random_requests, shortcuts, take_patches_out, work_for
from tests.vllm.renderers import logged, model_folder, new_words
from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.harmony import rendering, turns
from vllm_fasttok.vllm.patches.marked_text import mark
from vllm_fasttok.vllm.patches.patch import When
from vllm_fasttok.vllm.request import PRIVATE

FLAGS = ("--served-model-name", "m", "--enable-auto-tool-choice")
FLAGS += ("--tool-call-parser", "openai", "--reasoning-parser", "openai_gptoss")
REQUESTS = 10_000 if FULL else 500


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt-oss")
    tokenizer = AutoTokenizer.from_pretrained(folder_of("smollm2"))
    tokenizer.add_tokens(["<|start|>", "<|channel|>", "<|message|>", "<|end|>"])  # for the parsers
    tokenizer.save_pretrained(folder)
    kind = {"model_type": "gpt_oss", "architectures": ["GptOssForCausalLM"]}
    return model_folder(folder, **kind, num_local_experts=4, num_experts_per_tok=2, sliding_window=128)


@pytest.fixture(scope="module", autouse=True)
def same_day():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_SYSTEM_START_DATE", "2026-01-01")
        yield
    take_patches_out()


@pytest.fixture(scope="module")
def expected(model):
    take_patches_out()
    stock = App(model, "auto", *FLAGS)
    return [(request, stock.reply(*request)) for request in random_requests(REQUESTS)]


@pytest.fixture
def app(model):
    return App(model, "fasttok", *FLAGS)


def test_random_requests(expected, app):
    with shortcuts() as taken:
        for seed, (request, reply) in enumerate(expected):
            assert app.reply(*request) == reply, seed
    statuses = [status for _, (status, _) in expected]
    assert statuses.count(200) > REQUESTS / 2 and statuses.count(400) > 20
    assert taken["harmony-ids"] > REQUESTS / 3 and taken["harmony-turns"] > REQUESTS / 4
    assert taken["response-items"] > REQUESTS / 20


@pytest.mark.parametrize("key", [patch.key for patch in table.PATCHES if When.HARMONY in patch.when])
def test_replies_are_equal_with_any_one_patch_off(key, expected, model, monkeypatch):
    monkeypatch.setenv("FASTTOK_PATCHES_OFF", key)
    with logged() as lines:
        app = App(model, "fasttok", *FLAGS)
    assert lines[-1].endswith(f"off: {key}")
    assert ("chats stay on stock" in lines[-1]) == (key == "harmony-ids")
    assert [(request, app.reply(*request)) for request, _ in expected[:40]] == expected[:40]


def test_hard_texts(app):
    messages = [harmony_utils.get_user_message(text) for text in CASES if len(text) < 5000]
    with shortcuts() as taken:
        assert harmony_utils.render_for_completion(messages) == table.HARMONY_IDS.stock(messages)
    assert taken["harmony-ids"] == 1


def test_instructions_in_the_system_message(app, monkeypatch):
    monkeypatch.setenv("VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS", "1")
    chat = new_chat("system")
    chats = [[*chat["messages"][:at], {"role": "system", "content": "Be brief"}] for at in (0, 1)]
    tools = [{"type": "function", "function": {"name": "f"}}]
    bodies = [chat | {"messages": messages + chat["messages"], "tools": tools} for messages in chats]
    replies = [app.reply(CHAT, body) for body in bodies]
    take_patches_out()
    assert replies == [app.reply(CHAT, body) for body in bodies] and replies[0][0] == 200


def test_echo_finds_the_last_message(app):
    messages = [*new_chat("echo")["messages"][:2], {"role": "assistant", "content": ""}]
    render = app.app.state.online_renderer._make_request_with_harmony
    last = render(ChatCompletionRequest(messages=messages))[0][-1]
    take_patches_out()
    assert last == render(ChatCompletionRequest(messages=messages))[0][-1] and last.channel == "final"


@pytest.fixture
def preambles_written(monkeypatch):
    calls, render = [], HarmonyEncoding.render_conversation
    monkeypatch.setattr(
        HarmonyEncoding, "render_conversation", lambda *args: calls.append(1) or render(*args)
    )
    return calls


def test_privacy(app):
    own_formats.assert_chats_are_private(app)
    body = {"model": "m", "input": new_words("responses"), "cache_salt": "a"}
    reused = [
        work_for(app, "/v1/responses/render", body | {"cache_salt": salt})["reused_bytes"] for salt in "ccd"
    ]
    assert [count > 1000 for count in reused] == [False, True, False]


def test_tools_are_remembered_only_where_turns_are(app, preambles_written):
    body = new_chat("tools") | {"tools": [{"type": "function", "function": {"name": "remembered"}}]}

    def is_written(path=CHAT, **changes):
        preambles_written.clear()
        work_for(app, path, body | changes)
        return bool(preambles_written)

    assert [is_written(cache_salt=salt) for salt in ("a", "a", "b", None, None)] == [1, 0, 1, 1, 0]
    assert is_written(reasoning_effort="low")  # the tools now follow another system message
    with within(PRIVATE):
        assert is_written()
    app.renderer.config.lora_config = LoRAConfig()
    assert is_written() and not work_for(app, CHAT, body)["reused_bytes"]


def test_another_format_turns_the_patch_off(app, monkeypatch):
    take_patches_out()
    rendering._probed_writer.cache_clear()
    monkeypatch.setattr(rendering, "_CALL", rendering._END)
    with logged() as lines:
        applied = table.apply_to_renderer(HfRenderer, When.HARMONY)
    assert applied.off == (table.HARMONY_IDS,) and "openai_harmony has changed" in lines[0]
    assert app.post(CHAT, new_chat("off")).status_code == 200


def test_live_checks_find_no_mismatch(checking_all, app):
    assert_all_verified(app, random_requests(REQUESTS // 5))


@pytest.mark.parametrize("fault", ["encoding", "parsing", "responses"])
def test_a_planted_fault_is_caught(fault, model, checking_all, monkeypatch):
    path, body = CHAT, saying(f"Two {WORD}, please")
    if fault == "responses":
        path, body = "/v1/responses/render", {"model": "m", "input": f"Two {WORD}, please"}
    take_patches_out()
    expected = App(model, "auto", *FLAGS).reply(path, body)
    if fault == "parsing":
        right = turns._turns_of  # for vLLM's own requests at start-up, which are checked too

        def faulty(message, names):
            return [(turns.USER, "Three")] if WORD in str(message) else right(message, names)

        monkeypatch.setattr(turns, "_turns_of", faulty)
    else:
        own_formats.drop_an_id(monkeypatch, WORD)
    assert assert_caught(App(model, "fasttok", *FLAGS), path, body, "from messages to ids") == expected


@pytest.mark.parametrize(("off", "way"), [("", "chatnative"), ("harmony-ids", "chatstock")])
def test_requests_are_counted_by_their_way(off, way, model, monkeypatch):
    def ways(body):
        before = Counter(local_samples("fasttok_requests_total"))
        assert app.post(CHAT, body).status_code == 200
        return Counter(local_samples("fasttok_requests_total")) - before

    monkeypatch.setenv("FASTTOK_PATCHES_OFF", off)
    app = App(model, "fasttok", *FLAGS)
    assert ways(saying("Hello")) == {way: 1}
    assert ways(saying(mark(200007))) == {"chatstock": 1}
    assert local_samples("fasttok_patch_on")["harmony-ids"] == (not off)
