"""Each shortcut inside a host is on, equal to stock, and off once that host has changed."""

import asyncio
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils
from vllm.entrypoints.pooling.scoring import io_processor
from vllm.renderers import BaseRenderer
from vllm.renderers.hf import HfRenderer

from tests.support import CASES, available, folder_of
from tests.vllm.renderers import both, build, chat_params, core_work, logged, model_folder, new_words, outcome
from tests.vllm.servers import CHAT_MODEL, RERANKER
from tests.vllm.workloads import prose
from vllm_fasttok.vllm import compat, templates
from vllm_fasttok.vllm.scoring import accelerate_scoring


@pytest.mark.parametrize("family", available("bert-uncased", "xlm-roberta", "roberta", "qwen3"))
def test_documents_are_cut_where_stock_cuts_them(family, tmp_path):
    stock, fast = (r.tokenizer for r in both(RERANKER, tokenizer=str(folder_of(family))))
    documents = [prose(1500, 0, name) for name in ("english", "code", "multilingual")]
    cut = io_processor.truncate_text_to_tokens
    for text in documents + [text for text in CASES if len(text) < 300][::4]:
        for limit in (1, 7, 128):
            assert cut(text, fast, limit) == cut(text, stock, limit)
    long = prose(100_000, 1)
    with core_work() as work:
        cut(long, fast, 128)
    assert 0 < work["tokens"] < 1000 and not work["stock"]


TEMPLATES = [
    "{% for m in messages %}{{ loop.index }}{{ m.role }}{{ m.content.strip() }}{{ m.absent }}{% endfor %}",
    "{{ messages[0].items() | list }}{{ messages[0].get('role') }}{{ messages[0].absent is defined }}",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
    "{{ messages[0].absent.deeper }}",
    "{{ messages[0].pop('role') }}",
    "{{ messages.append(1) }}",
    "{{ messages[0].__class__.__name__ }}",
    "{{ messages[0]._private }}",
    "{{ messages[0].role.__class__.__name__ }}",
    "{{ '{0.__class__.__name__}'.format(messages[0]) }}",
    "{% for m in messages %}{{ loop._iterable | length }}{{ loop._iterator.x }}{% endfor %}",
    "{{ (messages[0] | attr('update'))({}) }}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_sandbox_allows_and_refuses_what_it_did(template):
    assert templates.prepare_hosts()
    method = AutoTokenizer.from_pretrained(folder_of("smollm2")).apply_chat_template
    messages = [{"role": "user", "content": " a ", "items": 1, "_private": 2}] * 2
    kwargs = {"conversation": messages, "chat_template": template, "tokenize": False}

    def result(function, *args, **kwargs):
        return outcome(lambda: [{"text": function(*args, **kwargs)}])

    expected = result(method, **kwargs)
    assert [result(templates.apply_chat_template, method, (), kwargs) for _ in range(2)] == [expected] * 2
    assert "getattr" in vars(chat_template_utils._compile_jinja_template(template).environment)


@pytest.mark.parametrize("name", ["_message_objects_to_dicts", "_plain_template_data"])
def test_messages_are_rebuilt_as_transformers_rebuilds_them(name, monkeypatch):
    if not hasattr(chat_template_utils, name):
        pytest.skip("an older transformers")
    assert templates.prepare_hosts()
    rich = [
        np.str_("a"),
        np.bool_(False),
        np.zeros(1),
        Path("x"),
        (1, [2.5]),
        OrderedDict(a=None),
        chat_params(),
    ]
    messages = [
        {"role": "user", "content": [{"text": "a", "rich": rich}]},
        {np.str_("key"): "b", 1: None},
        {},
    ]
    rebuild = getattr(chat_template_utils, name)
    result = rebuild(messages)
    monkeypatch.setattr(chat_template_utils, name, rebuild.__wrapped__)
    assert repr(result) == repr(rebuild.__wrapped__(messages))
    assert result[0] is not messages[0] and result[0]["content"] is not messages[0]["content"]


def test_a_slow_template_times_out_as_on_stock(monkeypatch):
    monkeypatch.setenv("VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT", "0.02")
    slow = chat_params(template="{% for i in range(9999) %}{% for j in range(999) %}{% endfor %}{% endfor %}")
    messages = [[{"role": "user", "content": "Hi"}]]
    stock, fast = (outcome(asyncio.run, r.render_chat_async(messages, slow)) for r in both(CHAT_MODEL))
    assert fast == stock and stock[0] is TimeoutError


def test_no_shortcut_is_off_in_a_supported_version():
    import vllm.entrypoints.llm  # noqa: F401

    with logged() as lines:
        build(CHAT_MODEL, "fasttok")
        accelerate_scoring()
    assert len(lines) == 1 and "stock" not in lines[0]


def test_a_changed_internal_turns_its_shortcut_off(tmp_path, monkeypatch):
    def validate_token_ids(self, token_ids, *, parameter=None):
        if 13 in token_ids:
            raise ValueError("unlucky")

    monkeypatch.setattr(BaseRenderer, "validate_token_ids", validate_token_ids)
    monkeypatch.setattr(compat, "tokenizing_step", lambda _: "_renamed")
    monkeypatch.delattr("vllm.tokenizers.detokenizer_utils.get_leading_space_marker")
    with logged() as lines:
        stock, fast = both(model_folder(tmp_path, folder_of("smollm2")))
    for name in ("validate_token_ids", "_renamed", "get_leading_space_marker"):
        assert any(line.endswith(f"is off, because vLLM's {name} has changed") for line in lines)
    with pytest.raises(ValueError, match="unlucky"):
        fast.validate_token_ids(list(range(1000)))
    with core_work() as work:
        inputs = outcome(asyncio.run, fast.render_cmpl_async([{"prompt": "Hello"}]))
    assert inputs == outcome(stock.render_cmpl, [{"prompt": "Hello"}]) and work["calls"] == 1


def test_a_module_that_has_moved_turns_its_shortcuts_off(monkeypatch):
    monkeypatch.setattr(compat, "SCORING", "vllm.entrypoints.moved")
    with logged() as lines:
        accelerate_scoring.__wrapped__()
    assert [line.split(" is off")[0] for line in lines] == [
        "fasttok: early stopping at max_tokens_per_doc",
        "fasttok: caching of scored words",
    ]


def test_a_renderer_without_the_known_executor_encodes_nothing_ahead(monkeypatch):
    def init(self, *args):
        stock_init(self, *args)
        self._renamed_executor = vars(self).pop("_executor")

    stock, stock_init = build(CHAT_MODEL, "auto"), HfRenderer.__init__
    monkeypatch.setattr(HfRenderer, "__init__", init)
    with logged() as lines:
        fast = build(CHAT_MODEL, "fasttok")
    assert "fasttok: encoding ahead is off, because vLLM's _executor has changed" in lines
    prompts = [{"prompt": prose(9000, 0)}]
    with core_work() as work:
        inputs = outcome(asyncio.run, fast.render_cmpl_async(prompts))
    assert inputs == outcome(stock.render_cmpl, prompts) and work["calls"] == 1


def test_a_renderer_that_takes_its_salt_elsewhere_adds_nothing_to_shared_caches(monkeypatch):
    render = BaseRenderer.render_cmpl
    monkeypatch.setattr(BaseRenderer, "render_cmpl", lambda self, prompts, salt=None: render(self, prompts))
    with logged() as lines:
        renderer = build(CHAT_MODEL, "fasttok")
    assert lines[0] == "fasttok: the fast renderer is off, because vLLM's render_cmpl has changed"
    for _ in range(2):
        with core_work() as work:
            renderer.render_cmpl([{"prompt": new_words("elsewhere")}], salt="tenant")
        assert work["word_misses"] >= 195


def test_metrics_reach_the_files_that_several_api_servers_share(tmp_path):
    script = """
import time
from prometheus_client import CollectorRegistry, multiprocess
from tests.support import folder_of
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.vllm.metrics import metrics

metrics()
Tokenizer.from_pretrained(folder_of("gpt2")).encode("Hello, world")
multiprocess.MultiProcessCollector(registry := CollectorRegistry())
while registry.get_sample_value("fasttok_tokens_total") != statistics()["tokens"]:
    time.sleep(0.1)
assert statistics()["tokens"] >= 3
"""
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)


def test_without_the_flag_nothing_of_the_tokenizer_is_even_loaded():
    script = f"""
import sys
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.renderers.hf import HfRenderer
from vllm.renderers.registry import renderer_from_config

config = VllmConfig(model_config=EngineArgs({CHAT_MODEL!r}, dtype="float32").create_model_config())
renderer = renderer_from_config(config)
assert type(renderer) is HfRenderer and config.model_config.tokenizer_mode == "auto"
print(sorted(name for name in sys.modules if name.startswith("vllm_fasttok")))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "['vllm_fasttok', 'vllm_fasttok.vllm', 'vllm_fasttok.vllm.modes']" in output
