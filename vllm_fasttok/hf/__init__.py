"""transformers' tokenizers on the core. Whatever the core cannot do, stock does."""

from vllm_fasttok.hf.auto import AutoTokenizer
from vllm_fasttok.hf.inspection import describe, engine_of, plain_decoder, plain_encoder
from vllm_fasttok.hf.loading import accelerate, accelerate_in_place
from vllm_fasttok.hf.plan import reusing
from vllm_fasttok.hf.report import fallbacks

__all__ = [
    "AutoTokenizer",
    "accelerate",
    "accelerate_in_place",
    "describe",
    "engine_of",
    "fallbacks",
    "plain_decoder",
    "plain_encoder",
    "reusing",
]
