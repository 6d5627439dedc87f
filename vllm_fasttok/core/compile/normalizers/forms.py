"""NFC, NFD, NFKC and NFKD."""

from functools import cache

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.normalizers import hangul
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.normalizers.steps import Normalizer, codes_of, key_fields, rewriting_spec
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.unicode import char_mapping


class Form(Normalizer):
    """Where it composes, Hangul syllables stay whole: one takes a final consonant just as its parts would."""

    def __init__(self, compatible: bool, composes: bool) -> None:
        self.compatible = char_mapping("compatible") if compatible else {}
        self.composed = char_mapping("composed") if composes else {}
        self.ranks = char_mapping("rank")
        self.decompositions = char_mapping("canonical") | self.compatible

        # The characters that may move past the one before them, or compose with it.
        follows = {*self.ranks, *(ord(pair[1]) for pair in self.composed.values())}
        if composes:
            follows.update(hangul.VOWELS.tolist(), hangul.FINALS.tolist())
        follows.update([code for code, parts in self.decompositions.items() if ord(parts[0]) in follows])
        self.follows = codes_of(follows)

        stable = self.composed.keys() - self.compatible.keys()
        self.unstable = codes_of(self.decompositions.keys() - stable)  # these change even when alone
        self.composites: dict[str, list[str]] = {}  # by the first character of their decomposition
        for code in self.composed:
            self.composites.setdefault(self.decompositions[code][0], []).append(chr(code))

    def specs(self) -> list[Spec]:
        spec = rewriting_spec("FORM", self.decompositions, splits_hangul=not self.composed, more=[])
        entries = spec["entries"]
        entries[codes_of(self.ranks)] |= np.array(list(map(ord, self.ranks.values())), np.uint32)
        entries[self.follows] |= lib.FT_ENTRY_FOLLOWS | lib.FT_ENTRY_FLAGGED
        entries[self.unstable] |= lib.FT_ENTRY_FLAGGED
        if self.composed:
            firsts = [ord(pair[0]) for pair in self.composed.values()]
            for leading in firsts, codes_of(self.decompositions), hangul.INITIALS, hangul.WITHOUT_FINAL:
                entries[leading] |= lib.FT_ENTRY_LEADS
        else:
            entries[hangul.SYLLABLES] |= lib.FT_ENTRY_FLAGGED
        return [spec | key_fields({pair: code for code, pair in self.composed.items()})]

    def follow(self, cut: Cut) -> None:
        """A form starts afresh at each character that is not in `follows`. The base and the mark must be
        such characters."""
        if cut.bases[self.follows].any():
            return cut.give_up()
        cut.map_marks(self._first_of)
        if self.composed and not (cut.before[self.follows].any() or cut.before[self.unstable].any()):
            return  # each character is composed already, and none joins its neighbour
        cut.rewrite_left(codes_of(self.decompositions), list(self.decompositions.values()), always=True)
        if self.composed:
            for members in cut.bases, cut.before:
                members[codes_of(self.composed)] = True
                members[hangul.SYLLABLES] = True
        elif cut.before[hangul.SYLLABLES].any():
            cut.bases[hangul.INITIALS] = True
            cut.before[hangul.JAMO] = True

    def _first_of(self, mark: str) -> set[str] | None:
        first = self.decompositions.get(ord(mark), mark)[0]
        if ord(mark) in self.follows or ord(first) in hangul.INITIALS or ord(first) in hangul.SYLLABLES:
            return None
        return {first, *self.composites.get(first, "")}


@cache
def form(name: str) -> Form:
    return Form(compatible="K" in name, composes=name.endswith("C"))
