"""A stage of the core's splitter, which splits each piece that the stage before it made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.char_sets import CharSet
from vllm_fasttok.core.compile.split.choices import Choice, first_characters, pack_choices
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec

_PLANES_IN_A_TABLE = 8


@dataclass(frozen=True, eq=False)
class Stage:
    """An ft_split_spec, before its character classes are packed into tables."""

    kind: str
    fields: dict[str, Any] = field(default_factory=dict)
    classes: Sequence[CharSet] = ()  # in the order that pipeline.h gives for the kind
    choices: Sequence[Choice] = ()
    bytewise: bool = False  # it comes after ByteLevel, so each byte counts as a character
    exchange: dict[int, int] = field(default_factory=dict)  # characters that have changed places in the text

    def spec(self) -> Spec:
        """Its ft_split_spec, without the tables."""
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
    """The ft_split_specs. A table has a byte for each character, and a *plane* is one bit of every byte,
    which holds one class. Stages in a row share a table while they fit, so the text is classified once."""
    specs = []
    table = None
    used = 0  # planes of the table
    for stage, before in zip(stages, [None, *stages], strict=False):
        spec = stage.spec()
        if before and (before.kind == "FT_SPLIT_PREFIX" or before.bytewise != stage.bytewise):
            table = None  # the text or its units have changed
        if stage.classes and (table is None or used + len(stage.classes) > _PLANES_IN_A_TABLE):
            table = np.zeros(256 if stage.bytewise else len(stage.classes[0]), np.uint8)
            spec["planes"] = table
            used = 0
        spec["first_plane"] = used
        for members in stage.classes:
            assert table is not None
            plane = members[BYTE_ALPHABET] if stage.bytewise else members
            bits = plane.view(np.uint8) * np.uint8(1 << used)
            bits[list(stage.exchange)] = bits[list(stage.exchange.values())]
            table |= bits
            used += 1
        specs.append(spec)
    return specs
