"""NFC, NFD, NFKC and NFKD."""

import numpy as np

from vllm_fasttok.core._cffi import lib
from vllm_fasttok.core.compile.char_classes import set_of
from vllm_fasttok.core.compile.normalizers.stage import (
    Cut,
    Stage,
    codes_of,
    key_fields,
    new_entries,
    overlap,
    step_spec,
)
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.unicode import char_mapping

# Hangul composes and decomposes by arithmetic.
_INITIALS, _VOWELS, _FINALS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)
_SYLLABLES = range(0xAC00, 0xD7A4)


def _hangul() -> dict[int, str]:
    finals = ["", *map(chr, _FINALS)]
    pairs = [chr(initial) + chr(vowel) for initial in _INITIALS for vowel in _VOWELS]
    return dict(zip(_SYLLABLES, [pair + final for pair in pairs for final in finals], strict=True))


class Form(Stage):
    def __init__(self, compatible: bool, composes: bool) -> None:
        self.compatible = char_mapping("compatible") if compatible else {}
        self.composed = char_mapping("composed") if composes else {}
        self.ranks = char_mapping("rank")
        # A syllable would only be composed again, and takes a final as its parts would.
        self.decompositions = char_mapping("canonical") | self.compatible | ({} if composes else _hangul())

        self.follows = set_of("".join(pair[1] for pair in self.composed.values()))
        self.follows[[*self.ranks, *((*_VOWELS, *_FINALS) if composes else ())]] = True
        firsts = [ord(parts[0]) for parts in self.decompositions.values()]
        self.follows[codes_of(self.decompositions)] |= self.follows[firsts]

    def specs(self) -> list[Spec]:
        entries = new_entries(self.decompositions)
        entries[codes_of(self.ranks)] |= np.array(list(map(ord, self.ranks.values())), np.uint32)
        entries[self.follows] |= lib.FT_ENTRY_FOLLOWS | lib.FT_ENTRY_FLAGGED
        stable = self.composed.keys() - self.compatible.keys()
        entries[codes_of(self.decompositions.keys() - stable)] |= lib.FT_ENTRY_FLAGGED
        if self.composed:
            firsts = [ord(pair[0]) for pair in self.composed.values()]
            entries[[*firsts, *self.decompositions, *_INITIALS, *_SYLLABLES[::28]]] |= lib.FT_ENTRY_LEADS
        keys = key_fields({pair: code for code, pair in self.composed.items()})
        return [step_spec("FORM", ["", *self.decompositions.values()], entries=entries, **keys)]

    def keeps(self, cut: Cut) -> bool:
        return not overlap(cut.mark | cut.kept, self.follows)

    def carry(self, cut: Cut) -> None:
        cut.rewrite(self.decompositions, list(self.decompositions.values()))
        if self.composed:
            bases = [ord(self.decompositions[code][0]) for code in self.composed]
            cut.rewrite(bases, list(map(chr, self.composed)))
            for chosen in cut.kept, cut.letters, cut.mark:
                chosen[_SYLLABLES.start : _SYLLABLES.stop] |= chosen[[*_INITIALS, *_SYLLABLES]].any()
