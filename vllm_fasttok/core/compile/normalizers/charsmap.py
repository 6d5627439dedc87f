"""Precompiled: SentencePiece's rules, stored as a double-array trie of keys and a pool of replacements."""

import base64
from functools import lru_cache

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import overlap, set_of
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.normalizers.steps import (
    Normalizer,
    add_bits,
    codes_of,
    key_fields,
    rewriting_spec,
)
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_SHORT_GRAPHEME = 5  # bytes; stock looks up nothing longer
_MAX_NODES = 1 << 18  # on one level. Nodes may be shared, so a small trie can hold very many keys.
_CLASSES = "control prepend pictograph consonant l v t lv lvt mark in_emoji in_conjunct linker"


def _rules(charsmap: str) -> dict[str, str]:
    """The keys that stock can match: those of up to five bytes that have no other key as a prefix.

    A unit has its label in bits 0 to 7, and bit 8 says that a key ends there. Its children are at
    base ^ label, and its value at base, where base is its index ^ the offset in the other bits.
    """
    blob = base64.b64decode(charsmap)
    count = int.from_bytes(blob[:4], "little") // 4
    units = np.frombuffer(blob, "<u4", count, 4).astype(np.int64)
    pool = blob[4 + 4 * count :] + b"\0"
    indices = np.arange(count)
    labels = units & 0xFF
    offsets = (units >> 10) << np.where(units & 0x200, 8, 0)
    bases = indices ^ offsets
    nodes = indices[(units >> 31 == 0) & (labels != 0)]  # the other units are values, or unused
    if not count or (bases[np.append(0, nodes)] | 0xFF).max() >= count:
        raise ValueError("a node points outside the trie")
    nodes = nodes[np.argsort(nodes ^ labels[nodes])]
    parents = nodes ^ labels[nodes]  # each one's parent's base, ascending

    # Breadth first: `level` has the nodes at one depth, and `paths` the bytes that lead to each, as a number.
    rules = {}
    level, paths = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for length in range(1, _SHORT_GRAPHEME + 1):
        firsts = np.searchsorted(parents, bases[level])
        counts = np.searchsorted(parents, bases[level], side="right") - firsts
        if counts.sum() > _MAX_NODES:
            raise ValueError("too many keys")
        earlier_children = counts.cumsum() - counts
        level = nodes[np.repeat(firsts - earlier_children, counts) + np.arange(counts.sum())]
        paths = np.repeat(paths, counts) << 8 | labels[level]
        ends = units[level] & 0x100 != 0
        values = units[bases[level[ends]]] & 0x7FFFFFFF
        for path, value in zip(paths[ends].tolist(), values.tolist(), strict=True):
            key = path.to_bytes(length, "big").decode()
            rules[key] = pool[value : pool.index(0, value)].decode()
        level, paths = level[~ends], paths[~ends]
    return rules


class Precompiled(Normalizer):
    def __init__(self, charsmap: str) -> None:
        try:
            rules = _rules(charsmap)
        except ValueError as error:
            raise Unsupported("a damaged or oversized Precompiled charsmap") from error
        self.singles = {ord(key): image for key, image in rules.items() if len(key) == 1}
        self.sequences = {key: image for key, image in rules.items() if len(key) in (2, 3)}
        # For each rule, the first character of its key and what the key becomes.
        self.firsts = codes_of([*self.singles, *(ord(key[0]) for key in self.sequences)])
        self.images = [*self.singles.values(), *self.sequences.values()]
        self.removed = self.firsts[np.array([not image for image in self.images], bool)]

    def specs(self) -> list[Spec]:
        spec = rewriting_spec("GRAPHEMES", self.singles, False, list(self.sequences.values()))
        entries = spec["entries"]
        for name in _CLASSES.split():
            add_bits(entries, char_class(f"grapheme_{name}"), getattr(lib, f"FT_GRAPHEME_{name.upper()}"))
        entries[codes_of(self.singles)] |= lib.FT_ENTRY_FLAGGED
        entries[[ord(key[1]) for key in self.sequences]] |= lib.FT_ENTRY_FOLLOWS | lib.FT_ENTRY_FLAGGED
        return [spec | key_fields({key: index for index, key in enumerate(self.sequences, 1)})]

    def follow(self, cut: Cut) -> None:
        """Rules apply to a short grapheme as a whole, so one must end at the cut, and a base must start one.
        Only a combining mark, or what follows CR or a Prepend, can be inside a short grapheme."""
        prepends = char_class("grapheme_prepend")
        continuing = char_class("grapheme_mark") | set_of("\n")
        if (
            overlap(cut.before, prepends)
            or overlap(cut.bases, continuing)
            or prepends[self.firsts].any()
            or cut.before[self.removed].any()
        ):
            return cut.give_up()
        for name in "pictograph", "consonant", "l", "v", "t", "lv", "lvt":  # these may continue a long one
            continuing |= char_class(f"grapheme_{name}")

        def becomes(mark: str) -> set[str] | None:
            images = [self.images[index] for index in np.flatnonzero(self.firsts == ord(mark))]
            if continuing[ord(mark)] or "" in images:
                return None
            firsts = {image[0] for image in images}
            return firsts if ord(mark) in self.singles else firsts | {mark}

        cut.map_marks(becomes)
        cut.rewrite_left(self.firsts, self.images, always=False)


precompiled = lru_cache(maxsize=1)(Precompiled)  # one load asks for it several times
