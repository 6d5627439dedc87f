r"""Split patterns that published tokenizers use, beyond those of the test families, and their relatives."""

LISTED = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = rf"(?i:{LISTED})|[^\r\n\p{{L}}\p{{N}}]?"
_OTHER = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_FROM_THE_RIGHT = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_HALVINGS = "|".join(rf"\s{{{2**power}}}(?!\S)" for power in range(9, 1, -1))

CLIP = rf"<\|startoftext\|>|<\|endoftext\|>|{LISTED}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"
DIGITS_IN_THREE_STEPS = [
    r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
    r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
    r"\A\p{Nd}{3}|\G\p{Nd}{3}",
]

# These work with every behaviour.
CHOICES = [
    CLIP,
    *DIGITS_IN_THREE_STEPS,
    r"\d{1,3}(?=(?:\d{3})*\b)",
    r"\d{1,2}(?=(\d{2})*$)",
    _FROM_THE_RIGHT,
    r"(?:\r?\n)+(?!\r?\n)",
    r"[^\n]+|[\n]+",
    r"\s+|\w+|[^\w\s]+",
    r"\p{Hangul}+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|[一-龥぀-ゟ゠-ヿ]+",
    r"(?:[\u4E00-\u9FFF\u3040-\u309F]+|[\u0E00-\u0E7F]+|[\uAC00-\uD7AF\u1100-\u11FF]+)",
    r"([\t\n]|    |  )",
    r"(\[UNK\]|[\s\S])",
    ".",
    r"[\(\)\[\]]|([!\"\#\$'\*,\-\./<>_])\1*",
    r"\p{Devanagari}+|[\p{Punct}&&\P{ASCII}]",
    "\\\n\\\n|▁▁|the|e\\ |a\\,|\\(|//",
    r"[A-Za-z_][A-Za-z0-9_]*|\G,|\A ",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)",
    rf"{LISTED}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+",
    rf"(?:'[sS]|'[tT]|'[rR][eE]|'[lL][lL])|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}|{_OTHER}|{_SPACES}",
    rf"{_WORDS}(?:\p{{L}}\p{{M}}*)+|\p{{N}}|{_OTHER}|{_SPACES}",
    rf"{_WORDS}(?:\p{{L}}|\p{{M}}|\u200C|\u200D)+|\p{{N}}{{1,3}}|{_OTHER}|{_SPACES}",
    rf"{_WORDS}\p{{L}}+|\p{{N}}{{1,3}}|{_OTHER}|\s*[\r\n]+|{_HALVINGS}|\s{{1,2}}(?!\S)|\s{{1}}",
    _WORDS + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+",
    r"[!-/:-@][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+",
]

ONLY_ISOLATED = [
    "",
    r"(?=(\d{3})+(?!\d))",
    rf"{_CASED}|{_FROM_THE_RIGHT}|\p{{N}}{{1,2}}|{_OTHER}|{_SPACES}",
    rf"[^\s\p{{L}}\p{{N}}]?[\p{{L}}\p{{M}}]+|\p{{N}}|{_OTHER}|{_SPACES}",
    rf"(?:{_CASED}|\p{{N}}|{_OTHER}|{_SPACES})",
]
