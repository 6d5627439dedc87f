"""A decoder's JSON as a chain of ft_decode_step, with the tokens that go through it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.regex.classes import unknown_pattern
from vllm_fasttok.core.compile.regex.syntax import TEXT_STARTS, literals
from vllm_fasttok.core.compile.strings import Spec, Strings, pack_bytes
from vllm_fasttok.core.errors import Unsupported

# WordPiece's cleanup, which stock applies to each token alone and in this order.
_CLEANUP = {
    " .": ".",
    " ?": "?",
    " !": "!",
    " ,": ",",
    " ' ": "'",
    " n't": "n't",
    " 'm": "'m",
    " do not": " don't",
    " 's": "'s",
    " 've": "'ve",
    " 're": "'re",
}
_NO_PREFIX = b"\xff"  # no UTF-8 starts with it
_FALLBACK_BYTE = re.compile(rb"<0x([+0-9a-fA-F][0-9a-fA-F])>")


class CompiledDecoder(NamedTuple):
    spec: Spec
    # By id, the byte of each <0xNN> under byte fallback. None unless the last tokens make the end of a text.
    fallback_bytes: dict[int, int] | None


def compile_decoder(
    tokens: Spec, flags: NDArray[np.uint8], decoder: dict[str, Any] | None
) -> CompiledDecoder:
    """`tokens` is an ft_strings of what stock looks up for each id, and `flags` is as in ft_decoder_spec."""
    return _compile(tokens, flags, _steps_of(decoder))


def compile_joining(tokens: Sequence[bytes | None], special_ids: Iterable[int]) -> CompiledDecoder:
    """A decoder that joins the tokens and reads them as UTF-8, with U+FFFD for errors."""
    return _compile(*list_tokens(tokens, special_ids), [])


def list_tokens(tokens: Sequence[bytes | None], special_ids: Iterable[int]) -> tuple[Spec, NDArray[np.uint8]]:
    """The tokens and the flags of a decoder. None stands for an id without a token."""
    flags = np.zeros(len(tokens), np.uint8)
    flags[list(special_ids)] = lib.FT_ID_SPECIAL
    flags[[id_ for id_, token in enumerate(tokens) if token is None]] = lib.FT_ID_UNUSED
    return pack_bytes([token or b"" for token in tokens]), flags


def _compile(tokens: Spec, flags: NDArray[np.uint8], steps: list[Spec]) -> CompiledDecoder:
    spec = {"tokens": tokens, "flags": flags, "steps": steps, "step_count": len(steps)}
    if not _ends_by_last_tokens(steps):
        return CompiledDecoder(spec, None)
    falls_back = any(step["action"] == "FT_DECODE_BYTE_FALLBACK" for step in steps)
    return CompiledDecoder(spec, _fallback_bytes(tokens) if falls_back else {})


def _fallback_bytes(tokens: Spec) -> dict[int, int]:
    data, offsets = tokens["bytes"], tokens["offsets"]
    units: Any = np.frombuffer(data, np.uint8)  # ASCII is found in UTF-8 as among code points
    return {
        id_: int(byte[1], 16)
        for id_ in Strings(units, offsets).with_affix("<0x", at_end=False).tolist()
        if (byte := _FALLBACK_BYTE.fullmatch(data[offsets[id_] : offsets[id_ + 1]]))
    }


def _step(action: str, pattern: bytes = b"", content: bytes = b"", scope: str = "ALL_TOKENS") -> Spec:
    return {
        "action": f"FT_DECODE_{action}",
        "scope": f"FT_{scope}",
        "pattern": pattern,
        "pattern_size": len(pattern),
        "content": content,
        "content_size": len(content),
    }


def _replace(pattern: str, content: str, scope: str = "ALL_TOKENS") -> Spec:
    if not pattern:
        raise Unsupported("a decoder that replaces the empty string")
    return _step("REPLACE", pattern.encode(), content.encode(), scope)


def _replace_regex(regex: str, content: str) -> list[Spec]:
    """A literal, or one character that is removed from the start of a token or of each of its lines."""
    anchor = next((anchor for anchor in (*TEXT_STARTS, "^") if regex.startswith(anchor)), "")
    match literals(regex.removeprefix(anchor)):
        case [literal] if not anchor:
            return [_replace(literal, content)]
        case [literal] if len(literal) == 1 and literal != "\n" and not content:
            in_lines = [_replace(f"\n{literal}", "\n")] if anchor == "^" else []
            return [_step("STRIP", literal.encode()) | {"start": 1, "stop": 0}, *in_lines]
    raise unknown_pattern(regex)


def _steps_of(decoder: dict[str, Any] | None) -> list[Spec]:
    match decoder:
        case None:
            return [_step("CONTINUE", _NO_PREFIX, b" ", "ALL_BUT_FIRST_TOKEN")]
        case {"type": "Sequence", "decoders": decoders}:
            return [step for item in decoders for step in _steps_of(item)]
        case {"type": "ByteLevel"}:
            return [_step("BYTE_ALPHABET"), _step("FUSE")]
        case {"type": "ByteFallback"}:
            return [_step("BYTE_FALLBACK")]
        case {"type": "Fuse"}:
            return [_step("FUSE")]
        case {"type": "Replace", "pattern": {"String": pattern}, "content": content}:
            return [_replace(pattern, content)]
        case {"type": "Replace", "pattern": {"Regex": regex}, "content": content}:
            return _replace_regex(regex, content)
        case {"type": "Strip", "content": content, "start": start, "stop": stop}:
            return [_step("STRIP", content.encode()) | {"start": start, "stop": stop}]
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": "never"}:
            return [_replace(mark, " ")]
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": "always" | "first"}:
            return [_replace(mark, "", "FIRST_TOKEN"), _replace(mark, " ", "ALL_BUT_FIRST_TOKEN")]
        case {"type": "BPEDecoder", "suffix": suffix}:
            return [_replace(suffix, "", "LAST_TOKEN"), _replace(suffix, " ", "ALL_BUT_LAST_TOKEN")]
        case {"type": "WordPiece", "prefix": prefix, "cleanup": cleanup}:
            spaces = _step("CONTINUE", prefix.encode(), b" ", "ALL_BUT_FIRST_TOKEN")
            return [spaces, *(_replace(*pair) for pair in _CLEANUP.items() if cleanup)]
    raise Unsupported(f"the {decoder.get('type')} decoder")


def _ends_by_last_tokens(steps: list[Spec]) -> bool:
    """Whether no step after the tokens are joined can change the text's end, and none before makes a byte."""
    actions = [step["action"].removeprefix("FT_DECODE_") for step in steps]
    joined = next(
        (at for at, action in enumerate(actions) if action in ("FUSE", "BYTE_FALLBACK")), len(steps)
    )
    if "BYTE_FALLBACK" in actions and any(step != _replace("▁", " ") for step in steps[:joined]):
        return False
    return all(
        action == "FUSE" or (action == "STRIP" and not step["stop"] and step["pattern"].isascii())
        for action, step in zip(actions[joined + 1 :], steps[joined + 1 :], strict=True)
    )
