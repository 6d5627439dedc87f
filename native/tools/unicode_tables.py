"""Rewrites the tables in vllm_fasttok/core/unicode by asking the installed tokenizers about every code point.

Each component of tokenizers has its own Unicode version, so no other source gives the right answers.
The loader, vllm_fasttok/core/unicode/__init__.py, describes the formats.

    python native/tools/unicode_tables.py
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers, pre_tokenizers

FOLDER = Path(__file__).resolve().parents[2] / "vllm_fasttok/core/unicode"
CODE_POINTS = 0x110000
EVERY = "".join(map(chr, [*range(0xD800), *range(0xE000, CODE_POINTS)]))

PROPERTIES = """
    L Lu Ll Lt Lm Lo M Mn Mc Me N Nd Nl No P Pc Pd Ps Pe Pi Pf Po S Sm Sc Sk So Z Zs Zl Zp C Cc Cf Cs Co Cn
    Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Latin Cyrillic Greek Arabic
"""

Table = dict[str, Any]


def members(text: str) -> NDArray[np.bool_]:
    found = np.zeros(CODE_POINTS, bool)
    found[np.frombuffer(text.encode("utf-32-le"), np.uint32)] = True
    return found


def run_lengths(chosen: NDArray[np.bool_]) -> list[int]:
    return list(map(int, np.diff(np.flatnonzero(np.diff(chosen, prepend=False, append=False)), prepend=0)))


def removed_by(normalizer: normalizers.Normalizer) -> NDArray[np.bool_]:
    return members(EVERY) & ~members(normalizer.normalize_str(EVERY))


def matched_by(pattern: str) -> NDArray[np.bool_]:
    return removed_by(normalizers.Replace(Regex(pattern + "+"), ""))


def in_pieces(splitter: pre_tokenizers.PreTokenizer, wanted: Callable[[bool], bool]) -> NDArray[np.bool_]:
    """The splitter cuts text into runs of one kind. `wanted` is told if a run stays with a letter."""
    runs = [run for run, _ in splitter.pre_tokenize_str(EVERY)]
    return members("".join(run for run in runs if wanted(len(splitter.pre_tokenize_str("a" + run[0])) == 1)))


def classes() -> Table:
    sets = {name: matched_by(rf"\p{{{name}}}") for name in PROPERTIES.split()}
    sets |= {name: matched_by("\\" + name) for name in "sdw"}
    sets["[w]"] = matched_by(r"[\w]")
    sets["whitespace"] = members(EVERY) & ~in_pieces(pre_tokenizers.WhitespaceSplit(), lambda _: True)
    sets["numeric"] = in_pieces(pre_tokenizers.Digits(), lambda stays: not stays)
    sets["punctuation"] = in_pieces(pre_tokenizers.Punctuation("contiguous"), lambda stays: not stays)
    sets["regex_word"] = in_pieces(pre_tokenizers.Whitespace(), lambda stays: stays)
    sets["regex_space"] = members(EVERY) & ~in_pieces(pre_tokenizers.Whitespace(), lambda _: True)
    return {name: run_lengths(chosen) for name, chosen in sets.items()}


TABLES = {"classes": classes}


def main() -> None:
    for name, ask in TABLES.items():
        rows = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in ask().items()]
        (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
