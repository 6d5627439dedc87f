"""Sets of characters, as one bool for each code point."""

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.unicode import CODE_POINTS

CharSet = NDArray[np.bool_]
SURROGATES = slice(0xD800, 0xE000)


def set_of(chars: str) -> CharSet:
    members = np.zeros(CODE_POINTS, bool)
    members[np.frombuffer(chars.encode("utf-32-le"), np.uint32)] = True
    return members


NOTHING = set_of("")
ANYTHING = ~NOTHING
NOTHING.flags.writeable = False
ANYTHING.flags.writeable = False


def overlap(first: CharSet, second: CharSet) -> bool:
    return bool((first & second).any())
