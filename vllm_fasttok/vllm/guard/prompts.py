"""From a prompt with marks to one that vLLM takes, with all that its own tokenizing step would have done."""

from array import array
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.renderers import TokenizeParams

from vllm_fasttok.chat.guard.encoding import Guard
from vllm_fasttok.chat.guard.marks import Piece

Prompt = dict[str, Any]

# Our keys in a prompt, one after the other. vLLM hands none of them to the engine.
MARKED = "fasttok_marked"  # the guard and the marks
CUT = "fasttok_cut"  # the guard and the pieces, if the prompt may have typed tokens
_TYPED = "fasttok_typed"  # the ids of each typed token, if the prompt has media


def without_marks(prompt: Prompt, params: TokenizeParams) -> Prompt:
    """The prompt with its true text. Quick enough for the event loop."""
    if MARKED not in prompt:
        return prompt
    prompt = dict(prompt)
    guard, marks = prompt.pop(MARKED)
    pieces = marks.pieces(prompt["prompt"], in_any_case=params.do_lower_case)
    prompt["prompt"] = "".join(piece.text for piece in pieces)
    if len(pieces) > 1 or guard.has_disguises:
        prompt[CUT] = guard, pieces
    return prompt


def with_ids(prompt: Prompt, params: TokenizeParams, tokenizer: Any) -> Prompt:
    """The prompt with its ids, if it has typed tokens."""
    if CUT not in prompt:
        return prompt
    prompt = dict(prompt)
    guard, pieces = prompt.pop(CUT)
    params.apply_pre_tokenization(tokenizer, dict(prompt))  # refuses a text that is far too long
    pieces = guard.cut_at_disguised(pieces)
    if len(pieces) == 1:
        return prompt
    if params.do_lower_case:
        prompt["prompt"] = prompt["prompt"].lower()
        pieces = [Piece(text.lower(), is_typed_token) for text, is_typed_token in pieces]
    _add_ids(prompt, guard, pieces, params, tokenizer)
    if prompt.get("multi_modal_data"):
        typed_tokens = {piece.text for piece in pieces if piece.is_typed_token}
        prompt[_TYPED] = [guard.encode_as_text(token).ids for token in typed_tokens]
    return prompt


def _add_ids(
    prompt: Prompt, guard: Guard, pieces: list[Piece], params: TokenizeParams, tokenizer: Any
) -> None:
    """Truncates where vLLM would have had the tokenizer do it, which spares the ids around the text."""
    options = params.get_encode_kwargs()
    before, after = guard.vocabulary.added_around if options["add_special_tokens"] else ([], [])
    has_media = prompt.get("multi_modal_data") or prompt.get("multi_modal_uuids")
    with_spans = params.return_token_offsets and tokenizer.is_fast and not has_media
    room = max(options["max_length"] - len(before) - len(after), 0) if options["truncation"] else None
    keeps_end = tokenizer.truncation_side == "left" and params.truncate_prompt_tokens is not None

    ids, spans = guard.encode(pieces, with_spans, None if room is None or keeps_end else room + 1)
    if room is not None and len(ids) > room:
        kept = slice(len(ids) - room, None) if keeps_end else slice(room)
        ids, spans = ids[kept], spans[kept]
        if params.needs_detokenization:
            del prompt["prompt"]  # vLLM decodes what is left

    prompt["prompt_token_ids"] = [*before, *ids, *after]
    if with_spans:
        prompt["prompt_token_offsets"] = [(0, 0)] * len(before) + spans + [(0, 0)] * len(after)
    if params.truncate_prompt_tokens is not None and (before or after):  # since 0.36, vLLM spares them too
        prompt["prompt_special_tokens_mask"] = [1] * len(before) + [0] * len(ids) + [1] * len(after)


def check_after_media(prompt: Prompt, engine_input: Any) -> Any:
    """A processor that misses its placeholders among the ids decodes the prompt, and encodes it again."""
    if _TYPED in prompt:
        before, after = (_packed(each["prompt_token_ids"]) for each in (prompt, engine_input))
        if any(after.count(token) < before.count(token) for token in map(_packed, prompt[_TYPED])):
            raise VLLMValidationError(
                "With FASTTOK_SANITIZE=1, this model cannot take media and control tokens in one chat.",
                parameter="messages",
            )
    return engine_input


def _packed(ids: list[int]) -> bytes:
    return array("I", ids).tobytes()
