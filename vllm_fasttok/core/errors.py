"""The two ways in which work goes back to the stock tokenizer."""

from vllm_fasttok.core._glue import Declined

__all__ = ["Declined", "Unsupported"]


class Unsupported(Exception):
    """The core cannot serve this pipeline. The message is the reason, such as "BPE dropout"."""
