"""AutoTokenizer: transformers loads, and the result is accelerated."""

from typing import Any

import transformers

from vllm_fasttok.core.files import load_pretrained
from vllm_fasttok.hf.loading import accelerate_loaded


class AutoTokenizer:
    """transformers' AutoTokenizer, with each tokenizer that it loads accelerated.

    >>> tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    >>> tokenizer("Hello, world").input_ids
    [15496, 11, 995]
    """

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *inputs: Any, **kwargs: Any) -> Any:
        """Takes transformers' arguments, and gives an instance of the model's own tokenizer class."""
        return accelerate_loaded(load_pretrained(pretrained_model_name_or_path, *inputs, **kwargs))

    @staticmethod
    def register(*args: Any, **kwargs: Any) -> None:
        """Register a tokenizer class with transformers, which does the loading."""
        transformers.AutoTokenizer.register(*args, **kwargs)
