"""The splitting stages, between the pre-tokenizers' JSON and ft_split_spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.char_classes import CharSet
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec

_PLANES_IN_A_TABLE = 8


@dataclass(frozen=True, eq=False)
class Stage:
    """`fields` are those of ft_split_spec, and `planes` are in the order that it gives for the kind."""

    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    planes: Sequence[CharSet] = ()
    bytewise: bool = False

    def swapped(self, first: str, second: str) -> Stage:
        """The same stage for a text in which two characters are exchanged."""
        a, b = ord(first), ord(second)
        exchange = {a: b, b: a}
        planes = [plane.copy() for plane in self.planes]
        for plane in planes:
            plane[[a, b]] = plane[[b, a]]
        fields = dict(self.fields)
        for name in fields.keys() & {"prefix", "replaced"}:
            fields[name] = exchange.get(fields[name], fields[name])
        if "literal" in fields:
            fields["literal"] = fields["literal"].translate(exchange)
        return replace(self, fields=fields, planes=planes)


def run(members: CharSet, behavior: str, *, most: int, prefix: CharSet | None = None, **fields: Any) -> Stage:
    """A split on runs of `members`, of any length if `most` is 0."""
    fields = {"behavior": behavior, "least": 1, "most": most, "prefixed": prefix is not None, **fields}
    return Stage("FT_SPLIT_RUN", fields, [members] if prefix is None else [members, prefix])


def pack_stages(stages: Sequence[Stage]) -> list[Spec]:
    """Consecutive stages share a table while their planes fit, so that the text is classified once."""
    specs, table, used = [], None, 0
    for stage, before in zip(stages, [None, *stages], strict=False):
        spec = {"kind": stage.kind, "bytewise": stage.bytewise, **stage.fields}
        if "literal" in spec:
            spec["literal"] = spec["literal"].encode()
            spec["literal_size"] = len(spec["literal"])
        if before and (before.kind == "FT_SPLIT_PREFIX" or before.bytewise != stage.bytewise):
            table = None
        if stage.planes and (table is None or used + len(stage.planes) > _PLANES_IN_A_TABLE):
            spec["planes"] = table = np.zeros(256 if stage.bytewise else len(stage.planes[0]), np.uint8)
            used = 0
        spec["first_plane"] = used
        for plane in stage.planes:
            table |= (plane[BYTE_ALPHABET] if stage.bytewise else plane).view(np.uint8) * np.uint8(1 << used)
            used += 1
        specs.append(spec)
    return specs
