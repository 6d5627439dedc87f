"""Compiles the normalizers, and proves where a text may be cut without changing what they give."""

from typing import Any

from vllm_fasttok.core.compile.char_classes import set_of
from vllm_fasttok.core.compile.normalizers.charsmap import precompiled
from vllm_fasttok.core.compile.normalizers.forms import form
from vllm_fasttok.core.compile.normalizers.maps import Bert, CharMap
from vllm_fasttok.core.compile.normalizers.patterns import Prepend, Strip, replace
from vllm_fasttok.core.compile.normalizers.stage import Cut, Stage
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class, char_mapping


def compile_normalizers(steps: list[dict[str, Any]]) -> Spec:
    """The ft_normalizer_spec for a flat list of normalizers, as to_str() gives them."""
    specs = [spec for stage in _stages(steps) for spec in stage.specs()]
    return {"steps": specs, "step_count": len(specs)}


def keeps_cut(steps: list[dict[str, Any]], before: str, marks: str, after: str) -> bool:
    """Whether a text that is cut just before one of `marks`, between a letter of `before` and one of
    `after`, is proven to normalize in two windows as it does whole, origins included."""
    if not steps:
        return True
    letters = set_of(before + after)
    cut = Cut(letters, letters.copy(), set_of(marks))
    stages = [
        part for stage in _stages(steps) for part in (stage.parts if isinstance(stage, Bert) else [stage])
    ]
    for stage in stages:
        if not stage.keeps(cut):
            return False
        if stage is not stages[-1]:
            stage.carry(cut)
    return True


def _stages(steps: list[dict[str, Any]]) -> list[Stage | Bert]:
    stages = [_stage(step) for step in steps]
    # Stock's other normalizers lose their place in a text that starts with an empty origin.
    for index, stage in enumerate(stages):
        empty_origin = isinstance(stage, Prepend) and stage.empty_origin
        if empty_origin and any(step["type"] != "Replace" for step in steps[index + 1 :]):
            raise Unsupported("a normalizer after a Replace with an empty match")
    return stages


def _stage(step: dict[str, Any]) -> Stage | Bert:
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
