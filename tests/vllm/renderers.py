"""Real vLLM renderers in this process, with no weights and no server."""

import json
import logging
import random
import shutil
import string
from collections import Counter
from contextlib import contextmanager

from huggingface_hub import hf_hub_download
from vllm.config import ModelConfig, VllmConfig
from vllm.plugins import load_general_plugins
from vllm.renderers import ChatParams
from vllm.renderers.registry import renderer_from_config

from tests.vllm.servers import CHAT_MODEL
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import fallbacks
from vllm_fasttok.vllm.log import log_once

load_general_plugins()


def model_folder(folder, tokenizer_folder=None, **config):
    """A model with that tokenizer, whose config is SmolLM2's with these changes."""
    if tokenizer_folder:
        shutil.copytree(
            tokenizer_folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
        )
    with open(hf_hub_download(CHAT_MODEL, "config.json")) as file:
        base = json.load(file) | {"vocab_size": 300_000, "max_position_embeddings": 32_768}
    (folder / "config.json").write_text(json.dumps(base | config))
    return str(folder)


def build(model, mode, prefix_caching=True, lora_config=None, **options):
    options |= {"dtype": "float32", "renderer_num_workers": 1}  # stock copies its tokenizer for each worker
    config = VllmConfig(model_config=ModelConfig(model, tokenizer_mode=mode, **options))
    config.cache_config.enable_prefix_caching = prefix_caching
    config.lora_config = lora_config
    return renderer_from_config(config)


def both(model, **options):
    return build(model, "auto", **options), build(model, "fasttok", **options)


def chat_params(tokenize=False, template=None, **kwargs):
    kwargs = {"add_generation_prompt": True, "tokenize": tokenize} | kwargs
    return ChatParams(chat_template=template, chat_template_kwargs=kwargs)


def outcome(function, *args, **kwargs):
    """The engine inputs without their timestamps, or the error."""
    try:
        inputs = function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)
    inputs = inputs[1] if isinstance(inputs, tuple) else inputs
    return [{key: value for key, value in item.items() if key != "arrival_time"} for item in inputs]


@contextmanager
def core_work():
    """Yields a Counter that, at the end, holds what the core did meanwhile, and the calls to "stock"."""

    def totals():
        return Counter(statistics()) + Counter(stock=sum(fallbacks().values()))

    before, work = totals(), Counter()
    yield work
    work.update(totals() - before)


def new_words(seed, count=200):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count))


@contextmanager
def logged():
    """Yields the list of lines that the plugin gives vLLM's log."""
    lines, handler, logger = [], logging.Handler(), logging.getLogger("vllm.fasttok")
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    log_once.cache_clear()
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
