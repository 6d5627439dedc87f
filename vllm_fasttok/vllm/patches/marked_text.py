"""One call of the core for a prompt that its library builds out of control ids and separately encoded texts.

Harmony and mistral_common encode every text as ordinary text, so that a user's "<|end|>" is no control token.
Here each control id is written as a mark, and the engine's only added tokens are the marks. It encodes what
lies between two marks by itself, just as the library does, and can reuse it as it reuses any chat's turns.
"""

from collections.abc import Iterable, Sequence

import tiktoken

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.loading import load_tiktoken_engine
from vllm_fasttok.vllm.request import current_request

# Every mark starts with these three control characters. A text that has them is refused.
_ESCAPE = "\x10\x1a\x06"
CUT = f"{_ESCAPE};"  # a mark with no id, between two texts that must be encoded apart


def mark(control_id: int) -> str:
    """What stands for a control id in a marked text."""
    return f"{_ESCAPE}{control_id};"


class MarkedEncoder:
    """A tiktoken vocabulary on the core. Raises Unsupported if the core lacks its pattern."""

    def __init__(self, pattern: str, ranks: dict[bytes, int], control_ids: Iterable[int]) -> None:
        marks = {mark(control_id): control_id for control_id in control_ids}
        self._cut_id = marks[CUT] = max(*ranks.values(), *marks.values()) + 1
        encoding = tiktoken.Encoding("marked", pat_str=pattern, mergeable_ranks=ranks, special_tokens=marks)
        self._engine = load_tiktoken_engine(encoding)

    def encode(self, pieces: Sequence[str], may_reuse: bool) -> list[int] | None:
        """The ids of a whole prompt, whose pieces are a frame, a text, a frame and so on.

        Only frames hold marks, and one must stand between any two texts that are not empty. Gives None if
        a text holds the start of a mark, or a lone surrogate.
        """
        first = _ESCAPE[0]  # the search for one character is far quicker
        if any(_ESCAPE in text for text in pieces[1::2] if first in text):
            return None
        request = current_request()
        if request is None or request.private:
            options = Options(private=True)
        else:
            options = Options(reuse=may_reuse, cache_salt=request.cache_salt)
        try:
            if CUT not in pieces[::2]:
                return self._engine.encode("".join(pieces), options)
            ids = self._engine.encode_batch(["".join(pieces)], options).ids
        except (Declined, TypeError):
            return None
        uncut: list[int] = ids[ids != self._cut_id].tolist()
        return uncut
