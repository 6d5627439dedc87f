"""Every chat endpoint of a real render server gives `auto`'s status, body and ids, with its parsers on."""

import shutil

import pytest
from transformers import AutoTokenizer
from vllm.renderers.hf import HfRenderer

from tests.support import FULL, chat_templates, folder_of
from tests.vllm.apps import App
from tests.vllm.random_requests import CHAT, MESSAGES, RESPONSES, TOKENIZE, RandomRequests
from tests.vllm.renderers import model_folder
from tests.vllm.servers import Server, running
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.patch import When

FLAGS = ("--served-model-name", "m", "--trust-request-chat-template", "--enable-auto-tool-choice")
FLAGS += ("--tool-call-parser", "hermes", "--reasoning-parser", "qwen3")
SERVING = When.ACCELERATED | When.TRANSFORMERS | When.JINJA | When.GENERATING | When.PREFIX_CACHING
REQUESTS = 30_000 if FULL else 2000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """SmolLM2's small vocabulary, with Qwen3's template and the tokens that its parsers look for."""
    folder = tmp_path_factory.mktemp("agent")
    tokenizer = AutoTokenizer.from_pretrained(folder_of("smollm2"))
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.save_pretrained(folder)
    shutil.copyfile(chat_templates()["qwen3"], folder / "chat_template.jinja")
    return model_folder(folder)


@pytest.fixture(scope="module")
def servers(model):
    command = ["launch", "render", model, *FLAGS]
    with running(Server(command, "auto"), Server(command, "fasttok")) as both:
        yield both


def rendering(seed):
    path, body = RandomRequests(seed).request()
    return path if path == TOKENIZE else f"{path}/render", body


def test_random_requests(servers):
    stock, fast = servers
    statuses = {}
    for seed in range(REQUESTS):
        path, body = rendering(seed)
        expected = stock.reply(path, body)
        assert fast.reply(path, body) == expected, seed
        statuses.setdefault(path.removesuffix("/render"), []).append(expected[0])
    for path in (CHAT, MESSAGES, RESPONSES, TOKENIZE):
        assert statuses[path].count(200) > len(statuses[path]) / 2 and statuses[path].count(400) > 20, path

    taken = fast.samples("fasttok_shortcuts_total")
    for patch in (
        table.JSON_BODIES,
        table.BODY_VALIDATION,
        table.CONVERSION_VALIDATION,
        table.RESPONSE_ITEMS,
        table.TOOL_USES,
        table.MESSAGE_PARSING,
        table.MESSAGES_TO_IDS,
        table.TOOL_DUMPS,
        table.RENDERED_IDS,
        table.JSON_IDS,
    ):
        assert taken[patch.key] > REQUESTS / 20, patch.key
    assert fast.metric("fasttok_stock_calls_total") < fast.metric("fasttok_calls_total") / 10


@pytest.fixture(scope="module")
def some_replies(servers):
    return {request: servers[0].reply(*request) for request in map(rendering, range(25))}


@pytest.mark.parametrize("key", [patch.key for patch in table.PATCHES if patch.when in SERVING])
def test_replies_are_equal_with_any_one_patch_off(key, model, some_replies, monkeypatch):
    monkeypatch.setenv("FASTTOK_PATCHES_OFF", key)
    app = App(model, "fasttok", *FLAGS)
    try:
        assert key not in [patch.key for patch in getattr(app.renderer, "patches", ())]
        assert {request: app.reply(*request) for request in some_replies} == some_replies
    finally:
        monkeypatch.undo()
        table.apply_to_renderer(HfRenderer, SERVING)
