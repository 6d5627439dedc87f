"""Hangul syllables, which compose and decompose by arithmetic. They are too many for a dict to be quick."""

import numpy as np

from vllm_fasttok.core.compile.strings import Strings

INITIALS, VOWELS, FINALS = np.arange(0x1100, 0x1113), np.arange(0x1161, 0x1176), np.arange(0x11A8, 0x11C3)
JAMO = np.concatenate([INITIALS, VOWELS, FINALS])
SYLLABLES = np.arange(0xAC00, 0xD7A4)
WITHOUT_FINAL = SYLLABLES[:: len(FINALS) + 1]


def decompositions() -> Strings:
    """Of all the syllables, in order."""
    parts = np.stack(np.meshgrid(INITIALS, VOWELS, [0, *FINALS], indexing="ij"), -1).reshape(-1, 3)
    lengths = np.count_nonzero(parts, axis=1)  # 0 stands for no final
    offsets = np.append(0, np.cumsum(lengths))
    return Strings(parts[parts > 0].astype(np.uint32), offsets.astype(np.uint32))
