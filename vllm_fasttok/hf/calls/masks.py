"""apply_chat_template's assistant masks, from the core's offsets."""

from functools import wraps
from typing import Any

from transformers import PreTrainedTokenizerBase

from vllm_fasttok.chat.versions import unknown_library
from vllm_fasttok.hf.calls.padding import to_tensors
from vllm_fasttok.hf.calls.parts import Part

_STOCK = PreTrainedTokenizerBase.apply_chat_template

# Since 5.24, stock walks every token's offsets in Python. Before, it calls char_to_token, which is quick.
_MASKS_BY_OFFSETS = "offsets" in _STOCK.__code__.co_names
_NOT_WITH_MASKS = ("continue_final_message", "sanitize_control_tokens", "tokenizer_kwargs")


class NativeMasks(PreTrainedTokenizerBase):
    _has_plain_encode: bool

    @wraps(_STOCK)  # vLLM reads the signature
    def apply_chat_template(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("return_assistant_tokens_mask") and len(args) < 2 and self._takes_masks(kwargs):
            spans: list[list[tuple[int, int]]] = []
            others: dict[str, Any] = {"return_assistant_tokens_mask": False, "sanitize_control_tokens": False}
            result: Any = super().apply_chat_template(*args, **kwargs | others, fasttok_assistant_spans=spans)
            rows = [*(result._encodings or ())]
            if len(rows) == len(spans) and {*map(type, rows)} == {Part}:
                return _with_masks(result, [*map(Part.overlaps, rows, spans)], kwargs.get("return_tensors"))
        return super().apply_chat_template(*args, **kwargs)

    def _takes_masks(self, kwargs: dict[str, Any]) -> bool:
        """Whether the call without masks is the same but for them. chat/calls.py then notes the spans."""
        return (
            _MASKS_BY_OFFSETS
            and self._has_plain_encode
            and kwargs.get("tokenize", True)
            and kwargs.get("return_dict", True)
            and not any(map(kwargs.get, _NOT_WITH_MASKS))
            and not unknown_library()
        )


def _with_masks(result: Any, masks: list[list[int]], tensors: Any) -> Any:
    ids = result["input_ids"]
    is_one_row = not tensors and not (ids and type(ids[0]) is list)
    result["assistant_masks"] = masks[0] if is_one_row else masks
    if tensors:
        to_tensors(result.data, tensors)
        result.convert_to_tensors(tensors)
    return result
