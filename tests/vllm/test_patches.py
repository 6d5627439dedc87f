"""Each patch of vLLM is on, equal to stock, and off once vLLM has changed."""

import asyncio
import os
import random
import re
import subprocess
import sys

import pytest
from vllm.entrypoints.pooling.scoring import io_processor
from vllm.renderers import BaseRenderer
from vllm.renderers.hf import HfRenderer

from tests.support import CASES, ROOT, available, folder_of
from tests.vllm.renderers import both, build, chat_params, core_work, logged, model_folder, new_words, outcome
from tests.vllm.servers import CHAT_MODEL, RERANKER
from tests.vllm.workloads import prose
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.patch import When
from vllm_fasttok.vllm.patches.uses import uses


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


@pytest.mark.parametrize("family", available("smollm2", "llama2"))
def test_a_reply_is_decoded_as_after_the_whole_prompt(family, tmp_path):
    from vllm import SamplingParams
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.detokenizer import FastIncrementalDetokenizer

    stock, fast = (renderer.tokenizer for renderer in both(model_folder(tmp_path, folder_of(family))))
    ids = stock.encode("a 東京 🙂\ufffd é" * 3) + stock.all_special_ids
    rng, before = random.Random(0), uses["stream-seed"]
    for _ in range(500):
        prompt, reply = (
            rng.choices(ids, k=40) + stock.all_special_ids[:1] * rng.choice((0, 20)),
            rng.choices(ids, k=8),
        )
        fields = dict.fromkeys(EngineCoreRequest.__struct_fields__)
        params = SamplingParams(skip_special_tokens=rng.random() < 0.5)
        request = EngineCoreRequest(**fields | {"prompt_token_ids": prompt, "sampling_params": params})
        streams = [FastIncrementalDetokenizer(tokenizer, request) for tokenizer in (stock, fast)]
        expected, found = ([stream.decode_next(id_) for id_ in reply] for stream in streams)
        assert found == expected
    has_use = table.STREAM_SEED.fits_this_version() and family == "smollm2"
    assert (uses["stream-seed"] - before > 100) == has_use


def test_only_a_quick_run_of_the_servers_own_template_stays_on_the_event_loop(monkeypatch):
    monkeypatch.setattr("vllm_fasttok.vllm.renderer.INLINE_SECONDS", 600)
    renderer, trips = build(CHAT_MODEL, "fasttok"), []
    own, brought = (f"{{% for m in messages %}}{name}{{{{ m.content }}}}{{% endfor %}}" for name in "ab")
    renderer.warmup(chat_params(template=own))
    submit = renderer._executor.submit
    renderer._executor.submit = lambda *args: trips.append(args) or submit(*args)

    def takes_a_trip(template):
        trips.clear()
        messages = [[{"role": "user", "content": "Hi"}]]
        inputs = outcome(asyncio.run, renderer.render_chat_async(messages, chat_params(template=template)))
        assert inputs[0]["prompt"].endswith("Hi")
        return bool(trips)

    assert [takes_a_trip(template) for template in (own, brought, brought)] == [False, True, True]
    monkeypatch.setattr("vllm_fasttok.vllm.renderer.INLINE_SECONDS", -1)
    assert takes_a_trip(own)


def test_a_slow_template_times_out_as_on_stock(monkeypatch):
    monkeypatch.setenv("VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT", "0.02")
    slow = chat_params(template="{% for i in range(9999) %}{% for j in range(999) %}{% endfor %}{% endfor %}")
    messages = [[{"role": "user", "content": "Hi"}]]
    stock, fast = (outcome(asyncio.run, r.render_chat_async(messages, slow)) for r in both(CHAT_MODEL))
    assert fast == stock and stock[0] is TimeoutError


@pytest.mark.parametrize("patch", table.PATCHES, ids=lambda patch: patch.key)
def test_no_patch_is_off_in_a_supported_version(patch):
    if patch.fits_this_version():
        assert patch.find_change(HfRenderer) is None


def test_the_start_up_line_names_the_patches_that_are_off(monkeypatch):
    import vllm.entrypoints.llm  # noqa: F401

    with logged() as lines:
        build(CHAT_MODEL, "fasttok")
        build(RERANKER, "fasttok")
        monkeypatch.setenv("FASTTOK_PATCHES_OFF", "id-check, frozen-copy")
        build(CHAT_MODEL, "fasttok")
    assert [re.search(r"; all \d+ patches on$", line) is not None for line in lines] == [True, True, False]
    assert lines[2].endswith("off: frozen-copy, id-check") and "stock" not in "".join(lines)
    monkeypatch.setenv("FASTTOK_PATCHES_OFF", "id-chek")
    with pytest.raises(ValueError, match=r"FASTTOK_PATCHES_OFF names 'id-chek'.*id-check"):
        build(CHAT_MODEL, "fasttok")


def test_the_manual_shows_the_table():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Patches of vLLM")[2]
    rows = re.findall(r"^\| `([\w-]+)` \| `([\w.]+)`", page.partition("\n## ")[0], re.MULTILINE)
    assert rows == [(patch.key, patch.target.split("|")[0].partition(":")[2]) for patch in table.PATCHES]


def test_a_changed_internal_turns_its_shortcut_off(tmp_path, monkeypatch):
    def validate_token_ids(self, token_ids, *, parameter=None):
        if 13 in token_ids:
            raise ValueError("unlucky")

    tokenize_one = BaseRenderer._tokenize_singleton_prompt
    table.ID_CHECK.turn_off()
    monkeypatch.setattr(BaseRenderer, "validate_token_ids", validate_token_ids)
    monkeypatch.setattr(BaseRenderer, "_tokenize_singleton_prompt", lambda *args: tokenize_one(*args))
    monkeypatch.delattr("vllm.tokenizers.detokenizer_utils.get_leading_space_marker")
    with logged() as lines:
        stock, fast = both(model_folder(tmp_path, folder_of("smollm2")))
    for name in ("validate_token_ids", "_tokenize_singleton_prompt", "get_leading_space_marker"):
        assert any(line.endswith(f"is off, because vLLM's {name} has changed") for line in lines)
    with pytest.raises(ValueError, match="unlucky"):
        fast.validate_token_ids(list(range(1000)))
    with core_work() as work:
        inputs = outcome(asyncio.run, fast.render_cmpl_async([{"prompt": "Hello"}]))
    assert inputs == outcome(stock.render_cmpl, [{"prompt": "Hello"}]) and work["calls"] == 1


def test_a_module_that_has_moved_turns_its_shortcuts_off(monkeypatch):
    for patch in (table.DOCUMENT_LIMIT, table.SCORING_SCOPES):
        monkeypatch.setattr(patch, "target", patch.target.replace("pooling.scoring", "moved"))
    with logged() as lines:
        table.apply_to_renderer(HfRenderer, When.TRANSFORMERS | When.POOLING | When.PREFIX_CACHING)
    assert [line.split(" is off")[0] for line in lines] == [
        "fasttok: early stopping at max_tokens_per_doc",
        "fasttok: caching, counting and checking of scored pairs",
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
