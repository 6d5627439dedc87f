"""Post-processors: the templates that put special tokens around a text or a pair, and trim_offsets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.char_sets import set_of
from vllm_fasttok.core.compile.strings import Spec, Strings, pack_bytes
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class


def _text(name: str, type_id: int) -> Spec:
    return {"kind": "FT_TEMPLATE_FIRST" if name == "A" else "FT_TEMPLATE_SECOND", "id": 0, "type_id": type_id}


def _special(token: str, id_: int, type_id: int) -> Spec:
    return {"kind": "FT_TEMPLATE_ID", "id": id_, "type_id": type_id, "token": token}


def compile_templates(steps: list[dict[str, Any]]) -> Spec:
    """The fields of ft_model_spec from `single` to `types_every_slice`."""
    templates = [_template(step) for step in steps if step["type"] != "ByteLevel"]
    if len(templates) > 1:
        raise Unsupported("several templates in a row")
    single, pair = templates[0] if templates else ([_text("A", 0)], [_text("A", 0), _text("B", 1)])
    if any(item["type_id"] > 255 for item in single + pair):
        raise Unsupported("a type id over 255")
    is_roberta = any(step["type"] == "RobertaProcessing" for step in steps)
    return {"single": _pack(single), "pair": _pack(pair), "types_every_slice": is_roberta}


def _pack(items: list[Spec]) -> Spec:
    """An ft_template."""
    return {
        "items": [{name: item[name] for name in ("kind", "id", "type_id")} for item in items],
        "count": len(items),
        "texts": pack_bytes([item.get("token", "").encode() for item in items]),
    }


def numbers_texts_only(steps: list[dict[str, Any]]) -> bool:
    """False if ByteLevel follows the template: it then gives each item of that a sequence id."""
    return all(step["type"] == "ByteLevel" for step in steps[:-1])


def _template(step: dict[str, Any]) -> tuple[list[Spec], list[Spec]]:
    if step["type"] == "TemplateProcessing":
        return _items(step["single"], step["special_tokens"]), _items(step["pair"], step["special_tokens"])
    if step["type"] not in ("BertProcessing", "RobertaProcessing"):
        raise Unsupported(f"the post-processor {step['type']}")
    cls, cls_id = step["cls"]
    sep, sep_id = step["sep"]
    end = _special(sep, sep_id, 0)
    single = [_special(cls, cls_id, 0), _text("A", 0), end]
    if step["type"] == "BertProcessing":
        return single, [*single, _text("B", 1), _special(sep, sep_id, 1)]
    return single, [*single, end, _text("B", 0), end]


def _items(pieces: list[dict[str, Any]], specials: dict[str, Any]) -> list[Spec]:
    items = []
    for piece in pieces:
        if text := piece.get("Sequence"):
            items.append(_text(text["id"], text["type_id"]))
        elif (special := piece["SpecialToken"])["id"] in specials:
            tokens, ids = specials[special["id"]]["tokens"], specials[special["id"]]["ids"]
            if len(tokens) != len(ids):
                raise Unsupported("a template with more or fewer tokens than ids")
            items += [
                _special(token, id_, special["type_id"]) for token, id_ in zip(tokens, ids, strict=True)
            ]
        else:
            raise Unsupported("a template that names an unknown token")
    return items


def trims_offsets(steps: list[dict[str, Any]]) -> bool:
    return any(step.get("trim_offsets") for step in steps)


def trimming_of(steps: list[dict[str, Any]]) -> list[bool]:
    """Equal for post-processors that trim offsets alike."""
    return [step["add_prefix_space"] for step in steps if step.get("trim_offsets")]


def compile_trimming(steps: list[dict[str, Any]], tokens: Strings, id_count: int) -> Spec:
    """The fields `margins` and `keeps_prefix_margin` of ft_model_spec."""
    trimmers = [step for step in steps if step.get("trim_offsets")]
    if not trimmers:
        return {}
    if len(trimmers) > 1:
        raise Unsupported("offsets that are trimmed twice")
    return {"margins": _margins(tokens, id_count), "keeps_prefix_margin": trimmers[0]["add_prefix_space"]}


def _margins(tokens: Strings, id_count: int) -> NDArray[np.uint32]:
    """Each token's *margins*: how many spaces it has at its start and at its end."""
    is_space = char_class("whitespace") | set_of("Ġ")
    # Where the other characters are, with a sentinel at each end.
    solid = np.concatenate([[-1], np.flatnonzero(~is_space[tokens.codes]), [len(tokens.codes)]])
    starts, ends = tokens.offsets[:-1], tokens.offsets[1:]
    margins = np.zeros((id_count, 2), np.uint32)
    first_solid = solid[np.searchsorted(solid, starts)]
    last_solid = solid[np.searchsorted(solid, ends) - 1]
    margins[: len(starts), 0] = np.minimum(first_solid, ends) - starts
    margins[: len(starts), 1] = ends - np.maximum(last_solid + 1, starts)
    return margins
