"""The normalizers that treat each character alone, and BertNormalizer, which nearly does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import NOTHING, CharSet, overlap
from vllm_fasttok.core.compile.normalizers import hangul
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.normalizers.forms import form
from vllm_fasttok.core.compile.normalizers.steps import (
    Normalizer,
    add_bits,
    codes_of,
    rewriting_spec,
    step_spec,
)
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.unicode import char_class, char_mapping

_SEPARATOR = "\ud800"  # in no text and no table


class CharMap(Normalizer):
    """A character is removed, or else becomes its image, or else gets a space on each side."""

    def __init__(
        self, images: Mapping[int, str], removed: CharSet = NOTHING, padded: CharSet = NOTHING
    ) -> None:
        self.images, self.removed, self.padded = images, removed, padded

    @classmethod
    def cleaning(cls, name: str) -> CharMap:
        spaces = np.flatnonzero(char_class(f"{name}_space")).tolist()
        return cls(dict.fromkeys(spaces, " "), char_class(f"{name}_removed"))

    def specs(self, splits_hangul: bool = False) -> list[Spec]:
        images = {code: image for code, image in self.images.items() if code >= 128}
        specs = [rewriting_spec("MAP", images, splits_hangul, more=[""])]
        entries = specs[0]["entries"]
        entries[codes_of(images)] |= lib.FT_ENTRY_FLAGGED
        entries[hangul.SYLLABLES] |= lib.FT_ENTRY_FLAGGED * splits_hangul
        add_bits(entries, self.padded, lib.FT_ENTRY_PADDED | lib.FT_ENTRY_FLAGGED)
        entries[self.removed] = 1 << lib.FT_ENTRY_STRING_SHIFT | lib.FT_ENTRY_FLAGGED  # string 1 is empty
        # ASCII has a vector pass of its own. In every map here, its images are ASCII that stays as it is.
        if len(images) < len(self.images):
            specs.insert(0, step_spec("ASCII", ["".join(map(chr, range(128))).translate(self.images)]))
        return specs

    def follow(self, cut: Cut) -> None:
        if overlap(cut.bases, self.removed):
            return cut.give_up()
        cut.map_marks(self._first_of)
        cut.before &= ~self.removed
        padded = overlap(cut.before, self.padded)
        cut.rewrite_left(codes_of(self.images), list(self.images.values()), always=True)
        cut.before[ord(" ")] |= padded

    def _first_of(self, mark: str) -> set[str] | None:
        code = ord(mark)
        if self.removed[code]:
            return None
        return {self.images.get(code, " " if self.padded[code] else mark)[0]}


class Bert(Normalizer):
    """Cleaning and padding, NFD, and then the stripping of accents and lowercasing."""

    def __init__(self, step: dict[str, Any]) -> None:
        strips = step["lowercase"] if step["strip_accents"] is None else step["strip_accents"]
        self.first = CharMap.cleaning("bert") if step["clean_text"] else CharMap({})
        if step["handle_chinese_chars"]:
            self.first.padded = char_class("bert_chinese")
        self.form = form("NFD") if strips else None
        lowercase = char_mapping("lowercase") if step["lowercase"] else {}
        self.last = CharMap(lowercase, char_class("bert_accent") if strips else NOTHING)
        self.parts: list[Normalizer] = [self.first, *([self.form] if self.form else []), self.last]

    def specs(self) -> list[Spec]:
        """One map does it all, as long as NFD's ordering moves only marks that are then stripped: that
        changes neither the text nor an origin. A combining mark that stays sends the text through
        each part in turn."""
        decompositions = self.form.decompositions if self.form else {}
        accents = dict.fromkeys(np.flatnonzero(self.last.removed).tolist())
        # One call of translate() strips and lowercases all the decompositions.
        parts = _SEPARATOR.join(decompositions.values()).translate({**self.last.images, **accents})
        images = {**self.last.images, **dict(zip(decompositions, parts.split(_SEPARATOR), strict=False))}
        codes = codes_of(images)
        images |= {code: f" {images[code]} " for code in codes[self.first.padded[codes]].tolist()}
        removed = self.first.removed | self.last.removed
        specs = CharMap({**images, **self.first.images}, removed, self.first.padded).specs(bool(self.form))
        if not self.form:
            return specs

        staying = {chr(code) for code in self.form.ranks if code not in accents}
        holders = [code for code, image in images.items() if not staying.isdisjoint(image)]
        specs[-1]["entries"][[*map(ord, staying), *holders]] = lib.FT_ENTRY_FOLLOWS | lib.FT_ENTRY_FLAGGED
        in_turn = [spec for part in self.parts for spec in part.specs()]
        specs[-1]["stands_for"] = len(in_turn)
        return specs + in_turn

    def follow(self, cut: Cut) -> None:
        for part in self.parts:
            part.follow(cut)
