"""The optional path that merges on a GPU. Importing it imports torch and Triton."""

from collections.abc import Sequence

import torch

from vllm_fasttok.gpu.encoder import Encoder, Tokenizer, encoder_for

__all__ = ["Encoder", "encode_tensors", "encoder_for"]


def encode_tensors(
    tokenizer: Tokenizer, texts: Sequence[str], add_special_tokens: bool = True, device: str = "cuda"
) -> tuple[torch.Tensor, torch.Tensor]:
    """The flat int32 ids and the int64 offsets of the rows, left on the device for the current stream.

    >>> ids, offsets = encode_tensors(tokenizer, ["Hello, world", "Hello"])
    >>> ids.tolist(), offsets.tolist()
    ([15496, 11, 995, 15496], [0, 3, 4])
    """
    return encoder_for(tokenizer, device).encode_tensors(texts, tokenizer.options(add_special_tokens))
