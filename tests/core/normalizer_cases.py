"""Normalizers, and texts that are hard for them."""

import json
import random
from collections import Counter
from functools import cache

import numpy as np
from tokenizers import Regex
from tokenizers import normalizers as n

from tests.support import stock_backend
from vllm_fasttok.core.unicode import char_class, char_mapping


def charsmap(rules):
    """A Precompiled with these rules. Each node of its trie gets 256 units of its own."""
    units, blocks, pool = Counter({0: 256 << 10}), {b"": 256}, b""
    for key, image in rules.items():
        path = key.encode()
        for length in range(1, len(path) + 1):
            place = blocks[path[: length - 1]] ^ path[length - 1]
            base = blocks.setdefault(path[:length], 256 * (len(blocks) + 1))
            units[place] |= (place ^ base) << 10 | (length == len(path)) << 8 | path[length - 1]
        units[base] = 1 << 31 | len(pool)
        pool += image.encode() + b"\0"
    trie = np.array([units[place] for place in range(256 * (len(blocks) + 1))], "<u4").tobytes()
    return n.Precompiled(len(trie).to_bytes(4, "little") + trie + pool)


@cache
def sentencepiece():
    normalizer = stock_backend("t5").normalizer
    return normalizer[0] if isinstance(normalizer, n.Sequence) else normalizer


def pattern(regex, content):
    return n.Replace(Regex(regex), content)


# Keys of every grapheme class, so that each rule about boundaries shows.
ODD_RULES = {
    **{key: f"<{index}>" for index, key in enumerate("©™क\u1100\u1161\u11a8가각\u0600\u200d\u0308\r😀")},
    **{"\x01": "", "x": "", "y": "é" * 40, "e\u0301": "é", "a\u0301\u0301": "12345", "o\u0301": ""},
    **{"\u0601a": "p", "ab": "never", "\u0301\u0301": "m", "\n": "\n\n"},
}

NORMALIZERS = {
    "nfc": n.NFC,
    "nfd": n.NFD,
    "nfkc": n.NFKC,
    "nfkd": n.NFKD,
    "lowercase": n.Lowercase,
    "accents": n.StripAccents,
    "nmt": n.Nmt,
    "bert": n.BertNormalizer,
    "bert-cased": lambda: n.BertNormalizer(lowercase=False),
    "bert-accents": lambda: n.BertNormalizer(False, False, True, False),
    "bert-lowercase": lambda: n.BertNormalizer(True, False, False, True),
    "precompiled": sentencepiece,
    "odd-charsmap": lambda: charsmap(ODD_RULES),
    "strip": n.Strip,
    "strip-left": lambda: n.Strip(right=False),
    "llama": lambda: n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]),
    "text-start": lambda: n.Sequence([pattern(r"(?<!\n)^", "▁"), pattern(" ", "▁")]),
    "literals": lambda: n.Sequence([n.Replace("▁", " "), n.Replace("``", '"'), n.Replace(". ", "")]),
    "spaces": lambda: pattern(" {2,}", "▁"),
    "whitespace": lambda: pattern(r"\s+", " "),
    "either": lambda: pattern(r"\s{2,}|[\n\r\t]", " "),
    "run-and-tail": lambda: pattern(" +▁", "▁"),
    "lines": lambda: n.Sequence([pattern("^ ", ""), pattern("^▁+$", ""), pattern(r"\A▁|`{2}\z", "▁▁")]),
    "ends": lambda: pattern(r"\A +| +\z", ""),
    "class": lambda: pattern(r"\p{Mn}|[😀-😎]", ""),
    "clip": lambda: n.Sequence([n.NFC(), pattern(r"\s+", " "), n.Lowercase()]),
    "xlm": lambda: n.Sequence([sentencepiece(), n.Strip(left=False), pattern(" {2,}", "▁")]),
    "albert": lambda: n.Sequence(
        [
            n.Replace("``", '"'),
            n.NFKD(),
            n.StripAccents(),
            n.Lowercase(),
            sentencepiece(),
            pattern(" {2,}", " "),
        ]
    ),
}


def steps_of(normalizer):
    state = json.loads(normalizer.__getstate__())
    return state.get("normalizers", [state])


@cache
def alphabets():
    composed = char_mapping("composed")
    graphemes = ["mark", "prepend", "control", "pictograph", "consonant", "l", "v", "t", "lv", "linker"]
    return [
        "aeoxyAb  .",
        "  \n\r\t▁▁``'\u3000\xa0",
        "\0\x01\x7f\xad\ufeff\ufffd\ue000\u200b",
        "\u0301\u0301\u0308\u0323\u0334\u0345\u0344\u0f73\u034f\U0001d165\u302e\u200d\u200c",
        "©™😀\u200d\u0301\ufe0f🇩\u0600\u0601",
        "क\u094d\u093c\u0958\u09c7\u09be\u0301\u0e33\u0e38\u0e48",
        "\u1100\u1161\u11a8가각\u3131\u314f\u0301",
        "中，\uf900\U0002f800か\u3099\uff76\uff9eİΣǅﬁ\ufdfaệÅ\u212b",
        [*composed.values(), *map(chr, composed)],
        *([*map(chr, char_mapping(name))] for name in ["lowercase", "canonical", "compatible", "rank"]),
        *([*map(chr, np.flatnonzero(char_class(f"grapheme_{name}")))] for name in graphemes),
    ]


def hard_texts(count, seed=0):
    """Short strings over a few alphabets each. Some stand at every place in a 64-byte block."""
    rng, every = random.Random(seed), alphabets()
    for index in range(count):
        chosen = [*rng.sample(every[:8], rng.randint(1, 2)), *rng.sample(every, rng.randint(0, 2))]
        size = rng.choice([1, 2, 3, 5, 8, 13, 21]) if index % 200 else 1500
        padding = "z" * rng.randrange(130) if index % 4 == 0 else ""
        yield padding + "".join(rng.choice(rng.choice(chosen)) for _ in range(size))
