"""The optional path that merges on a GPU. Importing it imports torch and Triton."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from vllm_fasttok.gpu.encoder import Encoder, encoder_for

if TYPE_CHECKING:
    from vllm_fasttok.core.tokenizer import Tokenizer

__all__ = ["Encoder", "encode_tensors", "encoder_for"]


def encode_tensors(
    tokenizer: Tokenizer, texts: Sequence[str], add_special_tokens: bool = True, device: str = "cuda"
) -> tuple[torch.Tensor, torch.Tensor]:
    """The flat int32 ids and the int64 offsets of the rows, left on the device for the current stream."""
    return encoder_for(tokenizer, device).encode_tensors(texts, tokenizer.options(add_special_tokens))
