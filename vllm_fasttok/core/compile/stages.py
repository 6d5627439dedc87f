"""The splitting stages, between the pre-tokenizers' JSON and ft_split_spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.char_classes import CharSet
from vllm_fasttok.core.compile.choices import Choice, first_characters, pack_choices
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec

_PLANES_IN_A_TABLE = 8


@dataclass(frozen=True, eq=False)
class Stage:
    """`fields` are those of ft_split_spec, and `planes` are in the order that it gives for the kind."""

    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    planes: Sequence[CharSet] = ()
    choices: Sequence[Choice] = ()
    bytewise: bool = False

    def swapped(self, first: str, second: str) -> Stage:
        """The same stage for a text in which two characters are exchanged."""
        a, b = ord(first), ord(second)
        exchange = {a: b, b: a}

        def swap(chosen: CharSet) -> CharSet:
            chosen = chosen.copy()
            chosen[[a, b]] = chosen[[b, a]]
            return chosen

        choices = [
            replace(
                choice,
                literals=[literal.translate(exchange) for literal in choice.literals],
                classes={name: swap(chosen) for name, chosen in choice.classes.items()},
            )
            for choice in self.choices
        ]
        fields = dict(self.fields)
        for name in fields.keys() & {"prefix", "replaced"}:
            fields[name] = exchange.get(fields[name], fields[name])
        return replace(self, fields=fields, planes=list(map(swap, self.planes)), choices=choices)


def run(members: CharSet, behavior: str, *, most: int, prefix: CharSet | None = None, **fields: Any) -> Stage:
    """A split on runs of `members`, of any length if `most` is 0."""
    fields = {"behavior": behavior, "least": 1, "most": most, "prefixed": prefix is not None, **fields}
    return Stage("FT_SPLIT_RUN", fields, [members] if prefix is None else [members, prefix])


def choose(choices: Sequence[Choice], behavior: str, invert: bool = False) -> Stage:
    """A split on the first of the choices that matches."""
    fields = {"behavior": behavior, "invert": invert}
    return Stage("FT_SPLIT_CHOICES", fields, [first_characters(choices)], choices)


def pack_stages(stages: Sequence[Stage]) -> list[Spec]:
    """Consecutive stages share a table while their planes fit, so that the text is classified once."""
    specs, table, used = [], None, 0
    for stage, before in zip(stages, [None, *stages], strict=False):
        spec = {"kind": stage.kind, "bytewise": stage.bytewise, **stage.fields}
        if stage.choices:
            spec["choices"] = pack_choices(stage.choices, stage.bytewise)
        if before and (before.kind == "FT_SPLIT_PREFIX" or before.bytewise != stage.bytewise):
            table = None
        if stage.planes and (table is None or used + len(stage.planes) > _PLANES_IN_A_TABLE):
            spec["planes"] = table = np.zeros(256 if stage.bytewise else len(stage.planes[0]), np.uint8)
            used = 0
        spec["first_plane"] = used
        for plane in stage.planes:
            assert table is not None
            table |= (plane[BYTE_ALPHABET] if stage.bytewise else plane).view(np.uint8) * np.uint8(1 << used)
            used += 1
        specs.append(spec)
    return specs
