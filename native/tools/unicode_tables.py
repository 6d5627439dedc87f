"""Rewrites the tables in vllm_fasttok/core/unicode by asking the installed tokenizers about every code point.

Each component of tokenizers has its own Unicode version, so no other source gives the right answers.
The loader, vllm_fasttok/core/unicode/__init__.py, describes the formats.

    python native/tools/unicode_tables.py
"""

import json
from collections.abc import Callable, Iterator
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


def text_of(chosen: NDArray[np.bool_]) -> str:
    return "".join(map(chr, np.flatnonzero(chosen)))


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


def answers(normalizer: normalizers.Normalizer, form: str = "_", among: str = EVERY[1:]) -> Iterator[str]:
    """What becomes of `form` with each character in place of its underscore. NULs keep the cases apart."""
    before, after = form.split("_")
    for start in range(0, len(among), 4096):
        cases = before + f"{after}\0{before}".join(among[start : start + 4096]) + after
        yield from normalizer.normalize_str(cases).split("\0")


def rewrites(normalizer: normalizers.Normalizer) -> dict[str, str]:
    return {old: new for old, new in zip(EVERY[1:], answers(normalizer), strict=True) if old != new}


def bert(**chosen: bool) -> normalizers.Normalizer:
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**off | chosen)


def filters() -> Table:
    sets = {"accent": removed_by(normalizers.StripAccents())}
    for name, normalizer in ("nmt", normalizers.Nmt()), ("bert", bert(clean_text=True)):
        gone = removed_by(normalizer)
        spaces = members("".join(old for old in text_of(gone) if normalizer.normalize_str(old) == " "))
        sets |= {f"{name}_removed": gone & ~spaces, f"{name}_space": spaces}
    sets["bert_chinese"] = members("".join(rewrites(bert(handle_chinese_chars=True))))
    # Accents are stripped after NFD, so those that decompose do not matter.
    sets["bert_accent"] = removed_by(bert(strip_accents=True)) & ~removed_by(normalizers.NFD())
    return {name: run_lengths(chosen) for name, chosen in sets.items()}


def mark_ranks(decomposing: dict[str, str]) -> list[str]:
    """The marks that canonical ordering moves, grouped by combining class, from the lowest."""
    nfd = normalizers.NFD()
    # These two have the highest class and the lowest, so they change places unless a starter parts them.
    cases = zip(EVERY[1:], answers(nfd, "\u0345_\u0334"), strict=True)
    marks = [mark for mark, answer in cases if answer[0] != "\u0345" and mark not in decomposing]
    ranks: list[str] = []
    for mark in nfd.normalize_str("".join(marks)):
        if not ranks or nfd.normalize_str(mark + ranks[-1][0])[0] != mark:
            ranks.append("")
        ranks[-1] += mark
    return ranks


def mappings() -> Table:
    canonical, nfc = rewrites(normalizers.NFD()), normalizers.NFC().normalize_str
    compatible = {old: new for old, new in rewrites(normalizers.NFKD()).items() if canonical.get(old) != new}
    ranks = mark_ranks(canonical)
    canonical = {old: new for old, new in canonical.items() if not "\uac00" <= old <= "\ud7a3"}
    composed = {old: nfc(new[:-1]) + new[-1] for old, new in canonical.items() if nfc(new) == old}
    tables = {
        "lowercase": rewrites(normalizers.Lowercase()),
        "canonical": canonical,
        "compatible": compatible,
        "composed": composed,
        "rank": {mark: chr(rank) for rank, marks in enumerate(ranks, 1) for mark in marks},
    }
    return {name: [old + new for old, new in table.items()] for name, table in tables.items()}


def grapheme_counter() -> normalizers.Normalizer:
    """A Precompiled in which every first byte but NUL is a key for "#".

    So a grapheme under six bytes gives one "#", and a longer one gives one for each character.
    """
    units = np.zeros(768, "<u4")
    units[0] = 256 << 10
    for byte in range(1, 256):
        units[256 ^ byte] = (256 ^ byte ^ 512) << 10 | 1 << 8 | byte
    units[512] = 1 << 31
    return normalizers.Precompiled(units.nbytes.to_bytes(4, "little") + units.tobytes() + b"#\0")


def graphemes() -> Table:
    counter = grapheme_counter()

    def giving(count: int, form: str, among: str = EVERY[1:]) -> str:
        cases = zip(among, answers(counter, form, among), strict=True)
        return "".join(character for character, answer in cases if len(answer) == count)

    # Most forms end in a letter and an accent: one "#" on their own, but two if joined to what is before.
    marks, prepends = giving(1, "a_"), giving(1, "_a")
    before_v = members(giving(3, "_\u1161\u0301")) & ~members(prepends)
    before_t = members(giving(3, "_\u11a8\u0301")) & ~members(prepends)
    after_v = members(giving(3, "\u1161_\u0301", text_of(before_t)))
    sets = {
        "mark": members(marks),
        "prepend": members(prepends),
        "control": members("\0" + giving(2, "_\u0301\u0301")),
        "pictograph": members(giving(4, "_\u200d\xa9\u0301")),
        "consonant": members(giving(4, "_\u094d\u0915\u0301")),
        "l": before_v & ~before_t,
        "v": before_v & after_v,
        "t": ~before_v & after_v,
        "lv": before_v & before_t & ~after_v,
        "lvt": ~before_v & before_t & ~after_v,
        "in_emoji": members(giving(5, "\xa9_\u200d\xa9\u0301", marks)),
        "in_conjunct": members(giving(5, "\u0915\u094d_\u0915\u0301", marks)),
        "linker": members(giving(4, "\u0915_\u0915\u0301", marks)),
    }
    return {f"grapheme_{name}": run_lengths(chosen) for name, chosen in sets.items()}


TABLES = {"classes": classes, "filters": filters, "graphemes": graphemes, "mappings": mappings}


def main() -> None:
    for name, ask in TABLES.items():
        rows = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in ask().items()]
        (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
