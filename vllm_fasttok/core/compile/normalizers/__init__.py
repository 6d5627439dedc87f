"""Compiles the normalizers."""

from collections.abc import Iterable, Sequence
from typing import Any

from vllm_fasttok.core.compile.char_sets import CharSet
from vllm_fasttok.core.compile.normalizers.charsmap import precompiled
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.normalizers.forms import form
from vllm_fasttok.core.compile.normalizers.maps import Bert, CharMap
from vllm_fasttok.core.compile.normalizers.patterns import Prepend, Strip, replace
from vllm_fasttok.core.compile.normalizers.steps import Normalizer
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class, char_mapping


def read_normalizers(steps: list[dict[str, Any]]) -> list[Normalizer]:
    """From a flat list of normalizers, as to_str() gives them."""
    normalizers = [_normalizer(step) for step in steps]
    # After an empty match, the text starts with characters that have no origin. All of stock's normalizers
    # but Replace then misplace the origins of the rest.
    for index, normalizer in enumerate(normalizers):
        empty_origin = isinstance(normalizer, Prepend) and normalizer.empty_origin
        if empty_origin and any(step["type"] != "Replace" for step in steps[index + 1 :]):
            raise Unsupported("a normalizer after a Replace with an empty match")
    return normalizers


def compile_normalizers(steps: list[dict[str, Any]]) -> Spec:
    """An ft_normalizer_spec."""
    specs = [spec for normalizer in read_normalizers(steps) for spec in normalizer.specs()]
    return {"steps": specs, "step_count": len(specs)}


def follow_cut(normalizers: Sequence[Normalizer], letters: CharSet, marks: Iterable[str]) -> Cut:
    """What a cut between one of the letters and one of the marks is after normalizing. It has only the marks
    for which the two windows are proven to normalize as the whole text does."""
    cut = Cut(letters.copy(), letters.copy(), {mark: {mark} for mark in marks})
    for normalizer in normalizers:
        if cut.marks:
            normalizer.follow(cut)
    return cut


def _normalizer(step: dict[str, Any]) -> Normalizer:
    match kind := step["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return form(kind)
        case "Lowercase":
            return CharMap(char_mapping("lowercase"))
        case "StripAccents":
            return CharMap({}, removed=char_class("accent"))
        case "Nmt":
            return CharMap.cleaning("nmt")
        case "BertNormalizer":
            return Bert(step)
        case "Precompiled":
            return precompiled(step["precompiled_charsmap"])
        case "Replace":
            return replace(step["pattern"], step["content"])
        case "Strip":
            return Strip(char_class("whitespace"), step["strip_left"], step["strip_right"])
        case "Prepend":
            return Prepend(step["prepend"])
    raise Unsupported(f"the {kind} normalizer")
