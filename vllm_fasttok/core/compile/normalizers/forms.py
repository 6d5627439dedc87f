"""NFC, NFD, NFKC and NFKD."""

from functools import cache

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.normalizers import hangul
from vllm_fasttok.core.compile.normalizers.stage import Cut, Stage, codes_of, key_fields, rewriting_spec
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.unicode import char_mapping


class Form(Stage):
    """Where it composes, Hangul syllables stay whole: one takes a final just as its parts would."""

    def __init__(self, compatible: bool, composes: bool) -> None:
        self.compatible = char_mapping("compatible") if compatible else {}
        self.composed = char_mapping("composed") if composes else {}
        self.ranks = char_mapping("rank")
        self.decompositions = char_mapping("canonical") | self.compatible

        follows = {*self.ranks, *(ord(pair[1]) for pair in self.composed.values())}
        if composes:
            follows.update(hangul.VOWELS.tolist(), hangul.FINALS.tolist())
        follows.update([code for code, parts in self.decompositions.items() if ord(parts[0]) in follows])
        self.follows = codes_of(follows)

    def specs(self) -> list[Spec]:
        spec = rewriting_spec("FORM", self.decompositions, not self.composed, [])
        entries = spec["entries"]
        entries[codes_of(self.ranks)] |= np.array(list(map(ord, self.ranks.values())), np.uint32)
        entries[self.follows] |= lib.FT_ENTRY_FOLLOWS | lib.FT_ENTRY_FLAGGED
        stable = self.composed.keys() - self.compatible.keys()
        entries[codes_of(self.decompositions.keys() - stable)] |= lib.FT_ENTRY_FLAGGED
        if self.composed:
            firsts = [ord(pair[0]) for pair in self.composed.values()]
            for leading in firsts, codes_of(self.decompositions), hangul.INITIALS, hangul.WITHOUT_FINAL:
                entries[leading] |= lib.FT_ENTRY_LEADS
        else:
            entries[hangul.SYLLABLES] |= lib.FT_ENTRY_FLAGGED
        return [spec | key_fields({pair: code for code, pair in self.composed.items()})]

    def keeps(self, cut: Cut) -> bool:
        return not (cut.mark[self.follows] | cut.kept[self.follows]).any()

    def carry(self, cut: Cut) -> None:
        cut.rewrite(self.decompositions, list(self.decompositions.values()))
        bases = [ord(self.decompositions[code][0]) for code in self.composed]
        cut.rewrite(bases, list(map(chr, self.composed)))
        for chosen in cut.kept, cut.letters, cut.mark:
            if self.composed:
                chosen[hangul.SYLLABLES] |= chosen[hangul.INITIALS].any() | chosen[hangul.WITHOUT_FINAL].any()
            else:
                chosen[hangul.INITIALS if chosen is cut.kept else hangul.JAMO] |= chosen[
                    hangul.SYLLABLES
                ].any()


@cache
def form(name: str) -> Form:
    return Form(compatible="K" in name, composes=name.endswith("C"))
