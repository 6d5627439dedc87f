"""The splitting stages, between the pre-tokenizers' JSON and ft_split_spec."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    exchange: dict[int, int] = field(default_factory=dict)  # characters that have changed places in the text

    def spec(self) -> Spec:
        """Its ft_split_spec, but for the planes."""
        spec = {"kind": self.kind, "bytewise": self.bytewise, **self.fields}
        for name in spec.keys() & {"prefix", "replaced"}:
            spec[name] = self.exchange.get(spec[name], spec[name])
        if self.choices:
            spec["choices"] = pack_choices(self.choices, self.bytewise, self.exchange)
        return spec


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
        spec = stage.spec()
        if before and (before.kind == "FT_SPLIT_PREFIX" or before.bytewise != stage.bytewise):
            table = None
        if stage.planes and (table is None or used + len(stage.planes) > _PLANES_IN_A_TABLE):
            spec["planes"] = table = np.zeros(256 if stage.bytewise else len(stage.planes[0]), np.uint8)
            used = 0
        spec["first_plane"] = used
        for plane in stage.planes:
            assert table is not None
            bits = (plane[BYTE_ALPHABET] if stage.bytewise else plane).view(np.uint8) * np.uint8(1 << used)
            bits[list(stage.exchange)] = bits[list(stage.exchange.values())]
            table |= bits
            used += 1
        specs.append(spec)
    return specs
