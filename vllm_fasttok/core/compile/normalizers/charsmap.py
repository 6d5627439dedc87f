"""Precompiled: SentencePiece's rules, stored as a double-array trie of keys and a pool of replacements."""

import base64
from functools import lru_cache

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_classes import overlap, set_of
from vllm_fasttok.core.compile.normalizers.stage import (
    Cut,
    Stage,
    add_bits,
    codes_of,
    key_fields,
    rewriting_spec,
)
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_SHORT_GRAPHEME = 5  # bytes; stock looks up nothing longer
_MAX_NODES = 1 << 18  # on one level. Nodes may be shared, so a small trie can spell very many keys.
_CLASSES = "control prepend pictograph consonant l v t lv lvt mark in_emoji in_conjunct linker"


def _rules(charsmap: str) -> dict[str, str]:
    """The keys that stock can match: those of up to five bytes that have no other key as a prefix.

    A unit has its label in bits 0 to 7, and bit 8 says that a key ends there. Its children are at
    base ^ label, and its value at base, where base is its index ^ the offset in the other bits.
    """
    blob = base64.b64decode(charsmap)
    count = int.from_bytes(blob[:4], "little") // 4
    units, pool = np.frombuffer(blob, "<u4", count, 4).astype(np.int64), blob[4 + 4 * count :] + b"\0"
    places, labels = np.arange(count), units & 0xFF
    bases = places ^ (units >> 10) << ((units & 0x200) >> 6)
    nodes = places[(units >> 31 == 0) & (labels != 0)]
    if not count or (bases[np.append(0, nodes)] | 0xFF).max() >= count:
        raise ValueError("a node points outside the trie")
    nodes = nodes[np.argsort(nodes ^ labels[nodes])]
    parents = nodes ^ labels[nodes]

    rules = {}
    level, paths = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for length in range(1, _SHORT_GRAPHEME + 1):
        firsts = np.searchsorted(parents, bases[level])
        counts = np.searchsorted(parents, bases[level], side="right") - firsts
        if counts.sum() > _MAX_NODES:
            raise ValueError("too many keys")
        level = nodes[np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())]
        paths = np.repeat(paths, counts) << 8 | labels[level]
        ends = units[level] & 0x100 != 0
        values = units[bases[level[ends]]] & 0x7FFFFFFF
        for path, value in zip(paths[ends].tolist(), values.tolist(), strict=True):
            rules[path.to_bytes(length, "big").decode()] = pool[value : pool.index(0, value)].decode()
        level, paths = level[~ends], paths[~ends]
    return rules


class Precompiled(Stage):
    def __init__(self, charsmap: str) -> None:
        try:
            rules = _rules(charsmap)
        except ValueError as error:
            raise Unsupported("a damaged or oversized Precompiled charsmap") from error
        self.singles = {ord(key): image for key, image in rules.items() if len(key) == 1}
        self.sequences = {key: image for key, image in rules.items() if len(key) in (2, 3)}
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

    def keeps(self, cut: Cut) -> bool:
        """A grapheme ends at the cut, nothing near it is removed, and no rule takes in a kept character
        from before: only a mark, or what follows CR or a Prepend, is not the first of a short grapheme."""
        prepends, marks = char_class("grapheme_prepend"), char_class("grapheme_mark") | set_of("\n")
        joining = marks.copy()
        for name in "pictograph", "consonant", "l", "v", "t", "lv", "lvt":
            joining |= char_class(f"grapheme_{name}")
        return not (
            overlap(cut.mark, joining)
            or overlap(cut.letters, prepends)
            or overlap(cut.kept, marks)
            or prepends[self.firsts].any()
            or (cut.letters[self.removed] | cut.mark[self.removed]).any()
        )

    def carry(self, cut: Cut) -> None:
        cut.rewrite(self.firsts, self.images)


precompiled = lru_cache(maxsize=1)(Precompiled)  # one load asks for it several times
