"""Kimi's tokenizer, a Python class over tiktoken that comes with the model.

Most of its time goes to Python loops: over characters to find added tokens and long runs, and over tokens
to turn ids into strings and back. Its own encode() still runs here, with its cuts, which change ids.
"""

import re
from collections.abc import Iterable
from itertools import permutations
from typing import Any
from weakref import WeakKeyDictionary

from transformers import PythonBackend

from vllm_fasttok.core.engine import Engine
from vllm_fasttok.hf.tiktoken import FastEncoding

_OWN = ("_split_whitespaces_or_nonwhitespaces", "_tokenize", "encode")
_INHERITED = ("tokenize", "prepare_for_tokenization", "_encode_plus", "convert_tokens_to_ids")
_PROBE = " It's 2 o'clock,\r\n\n  世界 "

# For each vocabulary, its last added tokens and the pattern that finds them.
_finders: WeakKeyDictionary[FastEncoding, tuple[dict[str, int], re.Pattern[str] | None]] = WeakKeyDictionary()


def is_like_kimi(tokenizer: Any) -> bool:
    """Whether the class has the structure that NativeKimi relies on. Its name does not matter."""
    kind, model = type(tokenizer), getattr(tokenizer, "__dict__", {}).get("model")
    return (
        isinstance(tokenizer, PythonBackend)
        and (isinstance(model, FastEncoding) or type(model).__module__ == "tiktoken.core")
        and isinstance(vars(tokenizer).get("decoder"), dict)
        and all(getattr(kind, name, None) is not getattr(PythonBackend, name, None) for name in _OWN)
        and all(getattr(kind, name) is getattr(PythonBackend, name) for name in _INHERITED)
    )


class NativeKimi:
    """Comes before the model's class."""

    model: Any

    def _compile(self) -> Engine | None:
        self._finder()
        return self.model.core.engine

    def _split_whitespaces_or_nonwhitespaces(self, text: str, limit: int) -> Iterable[str]:
        """Stock cuts runs of spaces, or of other characters, that are over the limit. Such a run covers one
        of these blocks, so if each block has both kinds there is nothing to cut."""
        size = max(limit // 2, 1)
        blocks = (text[at : at + size] for at in range(0, len(text) - size + 1, size))
        if any(block.split(None, 1) in ([], [block]) for block in blocks):
            return super()._split_whitespaces_or_nonwhitespaces(text, limit)  # type: ignore[misc]
        return (text,)

    def _encode_plus(self: Any, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Stock takes ids in place of a text, and calls this again for each row of a batch."""
        is_plain = not (args or kwargs.get("is_split_into_words") or kwargs.get("sanitize_control_tokens"))
        if is_plain and type(text) is str and (finder := self._finder()):
            split = kwargs.get("split_special_tokens", self.split_special_tokens)
            text = self._ids_of(text, None if split else finder) or text
            if type(text_pair) is str:
                text_pair = self._ids_of(text_pair, None if split else finder) or text_pair
        return super()._encode_plus(text, text_pair, *args, **kwargs)  # type: ignore[misc]

    def _ids_of(self: Any, text: str, finder: re.Pattern[str] | None) -> list[int] | None:
        """What stock gets from tokenize(), or None where that does more than to cut at added tokens."""
        if finder is None:
            return self.encode(text)
        ids, special = [], self.all_special_tokens
        for index, piece in enumerate(finder.split(text)):
            if index % 2:  # split() gives text and tokens in turn
                ids.append(self._added_tokens_encoder[piece])
                token = self._added_tokens_decoder[ids[-1]]
                if token.lstrip or token.rstrip or token.single_word:
                    return None
            elif piece in special:
                return None
            elif piece:
                ids += self.encode(piece)
        return ids

    def _finder(self: Any) -> re.Pattern[str] | None:
        if not isinstance(self.model, FastEncoding):
            return None
        added, known = self._added_tokens_encoder, _finders.get(self.model)
        if known is None or known[0] != added:
            known = _finders[self.model] = dict(added), self._make_finder([*added])
        return known[1] if self.tokens_trie._tokens == added.keys() else None

    def _make_finder(self: Any, added: list[str]) -> re.Pattern[str] | None:
        # If no token holds another, the first match to end, which stock's trie takes, is the first to start.
        if not added or any(inner in outer for inner, outer in permutations(added, 2)):
            return None
        if self.convert_tokens_to_ids(self.decoder.values()) != [*self.decoder]:
            return None  # the way through strings and back changes some id
        finder = re.compile(f"({'|'.join(map(re.escape, added))})")
        probe = _PROBE.join(["", added[0], added[-1] * 2, ""])
        return (
            finder
            if self._ids_of(probe, finder) == self.convert_tokens_to_ids(self.tokenize(probe))
            else None
        )
