"""The two ways in which work goes back to the stock tokenizer."""

from vllm_fasttok.core._glue import Declined

__all__ = ["Declined", "Unsupported", "is_panic"]


class Unsupported(Exception):
    """The core cannot serve this pipeline. The message is the reason, such as "BPE dropout"."""


def is_panic(error: BaseException) -> bool:
    """Whether it is a panic in tokenizers, whose class is no Exception and cannot be imported."""
    return type(error).__name__ == "PanicException"
