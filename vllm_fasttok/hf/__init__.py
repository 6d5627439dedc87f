"""transformers' tokenizers on the core. Whatever the core cannot do, stock (the unchanged tokenizer) does."""

from vllm_fasttok.hf.auto import AutoTokenizer
from vllm_fasttok.hf.loading import accelerate, accelerate_in_place, accelerate_loaded
from vllm_fasttok.hf.report import fallbacks
from vllm_fasttok.hf.status import describe, engine_of, plain_decoder, plain_encoder

__all__ = [
    "AutoTokenizer",
    "accelerate",
    "accelerate_in_place",
    "accelerate_loaded",
    "describe",
    "engine_of",
    "fallbacks",
    "plain_decoder",
    "plain_encoder",
]
