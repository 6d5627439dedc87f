"""Unicode as the stock tokenizer sees it. native/tools/unicode_tables.py writes the JSON files.

classes.json, filters.json and graphemes.json hold each set as the lengths of its runs from U+0000 on:
outside, inside, outside, and so on. In mappings.json each string is a character followed by its image.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = 0x110000

# Characters that each version added: a letter (a capital if there was one), a combining mark, a number,
# a punctuation mark, and one that decomposes or is otherwise special.
_NEW_IN_VERSION = {
    8: "\u13f5\u08e3\U00011730\ua8fc\U0002b820",
    9: "\U0001e900\U0001e944\U0001e950\u2e43\U0001f23b",
    10: "\u0860\u1df6\U00011d50\u09fd\U0002ceb0",
    11: "\u1c90\u07fd\U00010d30\u2e4a\U000110cd",
    12: "\ua7ba\U0001e130\U0001e140\u2e4f\u32ff",
    13: "\ua7c7\u1abf\U0001fbf0\u2e52\U00011938",
    14: "\u2c2f\u0898\U00016ac0\u2e53\ua7f2",
    15: "\U0002ebf0\U00010efd\U00011f50\U00011f43\U0001e030",
    16: "\u1c89\u0897\U00010d40\u1b4e\U0001ccd6",
    17: "\ua7ce\u1acf\U00011de0\U00010ed0\ua7f1",
    18: "\ua7dd\u1ade\U00012550\u2e60\U0003d000",
}

VERSION_PROBE = " ".join(
    f"a{letter}'s x\u0345{mark}'s 1{number}234 a{punctuation}b a{other}'s"
    for letter, mark, number, punctuation, other in map(tuple, _NEW_IN_VERSION.values())
)
"""A text that is split or normalized differently when a component moves to another Unicode version."""


@cache
def _table(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(f"{name}.json").read_bytes()))


def char_class(name: str) -> NDArray[np.bool_]:
    r"""Which code points are in a class. Surrogates are in none.

    Oniguruma's, as in a Split or Replace pattern: the general categories ("L", "Lu"), some scripts ("Han"),
    "s", "d" and "w" for \s, \d and \w, and "[w]" for \w inside brackets.
    Rust's: "whitespace", "numeric", "punctuation", and the regex crate's "regex_word" and "regex_space".
    The normalizers' own: the keys of filters.json and graphemes.json.
    """
    lengths = (_table("classes") | _table("filters") | _table("graphemes"))[name]
    chosen = np.repeat(np.arange(len(lengths) + 1) % 2 == 1, [*lengths, CODE_POINTS - sum(lengths)])
    chosen.flags.writeable = False
    return chosen


@cache
def char_mapping(name: str) -> dict[int, str]:
    """What a mapping makes of each character that it changes. The dict is shared: do not change it.

    "lowercase"; "canonical", the full decompositions but for Hangul's; "compatible", those that NFKD adds or
    alters; "composed", the pair that NFC makes a character from; and "rank", the place of a mark's combining
    class in their order, as one character.
    """
    return {ord(row[0]): row[1:] for row in _table("mappings")[name]}
