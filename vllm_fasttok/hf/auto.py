"""AutoTokenizer: transformers loads, and the result is accelerated."""

from typing import Any

import transformers

from vllm_fasttok.core.files import load_pretrained
from vllm_fasttok.hf.loading import accelerate_in_place


class AutoTokenizer:
    """transformers' AutoTokenizer, with each tokenizer that it loads accelerated."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *inputs: Any, **kwargs: Any) -> Any:
        return accelerate_in_place(load_pretrained(pretrained_model_name_or_path, *inputs, **kwargs))

    @staticmethod
    def register(*args: Any, **kwargs: Any) -> None:
        transformers.AutoTokenizer.register(*args, **kwargs)
