"""Small random tokenizers, which reach the combinations of stages that no real file has."""

import re
from itertools import pairwise

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

from tests.core.parity import FRAGMENTS, hard_text
from tests.core.split_patterns import CHOICES, LISTED, ONLY_ISOLATED
from vllm_fasttok.core.compile.regex.syntax import alternatives

BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
RUNS = [
    r"\p{N}{1,3}", r"\p{N}", r"[0-9][0-9][0-9]", r"\d{2,}", r"\s+$", r"\s+", r"[\r\n]", r"\s?\p{L}+",
    r" ?[!-/。]+", r"\s?[!-/\u3000]+", r"[一-龥぀-ゟ]+", r" ?[^(\s|[.,!?…。，、])]+", r"\w+", r"[^\w\s]+",
    r"\p{Lu}{2}", r"'?\p{Ll}{1,2}", r"[\p{L}&&[^\p{Han}]]+", r"[a-z\n]+$", r"\.", "▁",
]  # fmt: skip
AT_CUTS = ["a b", "中，文", "я,я", "e 가", "a,s", "a.b", "e/a", "a_e", "й a\u0301", "가。e", "the the"]
AT_CUTS += ['a":', '1",', "1,2", "12 3", "456.7", "が、か", "a ,", "ς α"]
LITERALS = [" ", "  ", "▁", "the", "a ", "中文", "//", "e,"]
CLASSES = [
    r"\p{L}", r"\p{Ll}", r"\p{N}", r"\d", r"\s", r"\S", r"\w", r"\W", r"\p{M}", r"\p{Han}", r"[\r\n]",
    r"\n", " ", ",", "a", "'", ".", "▁", r"[^\s\p{L}\p{N}]", r"[^\r\n\p{L}\p{N}]", r"[\p{P}\p{S}]",
    r"[\p{L}\p{M}]", r"[a-z ,]", r"(?:e|\s)",
]  # fmt: skip


def grammar(rng):
    """Any combination of the grammar's switches."""
    kind = rng.choice(["gpt2", "cl100k", "marks", "overlap", "cased", "han", "deepseek"])
    prefix = rng.choice([" ?", r"[^\r\n\p{L}\p{N}]?", r"[^\r\n\p{L}\p{N}]?"])
    contraction = rng.choice([[], [LISTED], [f"(?i:{LISTED})"], ["'(?i:[sdmt]|ll|ve|re)"]])
    number = rng.choice([[r"\p{N}"], [r"\p{N}{1,3}"], [r"\p{N}{1,2}"], [r"\p{N}+"], [r"\d{1,3}"], []])
    other = r"[^\s\p{L}\p{M}\p{N}]+" if kind == "marks" else r"[^\s\p{L}\p{N}]+"
    words = [*contraction, prefix + (r"[\p{L}\p{M}]+" if kind in ("marks", "overlap") else r"\p{L}+")]
    if kind == "gpt2":
        number = [" ?" + alternative for alternative in number]
    if kind in ("cased", "han"):
        not_han = r"&&[^\p{Han}]" * (kind == "han")
        upper, lower = (rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}{not_han}]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
        suffix = rng.choice(["", f"(?i:{LISTED})?"])
        first = [r"\p{Han}+"] if kind == "han" else [] if suffix else contraction
        words = [*first, f"{prefix}{upper}*{lower}+{suffix}", f"{prefix}{upper}+{lower}*{suffix}"]
    if kind == "deepseek":
        words, other = (
            [r"[!-/:-@\[-`{-~][A-Za-z]+", r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"],
            r"[\p{P}\p{S}]+",
        )
        number = []
    other = rng.choice([" ?", " ?", ""]) + other + rng.choice(["", r"[\r\n]*", r"[\r\n/]*"])
    spaces = rng.choice([[], [r"\s*[\r\n]+"], [r"\s++$", r"\s*[\r\n]"], [r"\s++$"]])
    return "|".join([*words, *number, other, *spaces, r"\s+(?!\S)", rng.choice([r"\s+", r"\s"])])


def mutant(rng):
    """A grammar with other classes, or with alternatives that are missing or out of place."""
    parts = alternatives(grammar(rng))
    i, j = rng.randrange(len(parts)), rng.randrange(len(parts))
    if rng.random() < 0.3:
        parts[i : i + 1] = rng.choice([[], [parts[j]], [parts[j], parts[i]]])
    pattern = "|".join(parts)
    old = rng.choice(re.findall(r"\\p\{\w+\}", pattern) or ["a"])
    new = rng.choice(
        ["", r"\p{Ll}", r"\p{Lu}", r"\p{M}", r"\p{Nd}", r"\p{P}", r"\p{S}", r"\p{Han}", r"\w", r"\s"]
    )
    inside_brackets = re.escape(old) + r"(?=[^][]*[][&])(?![+{|])"
    return re.sub(inside_brackets, lambda _: rng.choice([old, new or old, old + new]), pattern)


def choices(rng):
    """Alternatives of every shape, with any classes."""

    def alternative():
        a, b, c, d = rng.choices(CLASSES, k=4)
        count = rng.choice(["", "+", "+", "++", "{2}", "{2,}", "{1,3}"])
        return rng.choice(["", "", "", "", r"\A", r"\G"]) + rng.choice(
            [
                re.escape(rng.choice(LITERALS)),
                rng.choice(["", f"{a}?", f"{a}?+"])
                + b
                + count
                + rng.choice(["", "", f"{c}*", f"{c}?", f"{c}+"]),
                a + count,
                f"{a}{count}(?!{b})",
                f"(?:{a}|{b})*{b}" + rng.choice(["", "+"]),
                f"{a}?(?:{b}{c}*(?:{d}{b}{c}*)*)+",
                f"(?:{a}?{b})+",
                f"{a}{{1,2}}(?=(?:{a}{{{rng.choice('23')}}}){rng.choice('*+')}"
                + rng.choice([r"\b)", r"\z)", "$)", f"(?!{a}))", f"(?:{b}|$))"]),
            ]
        )

    return "|".join(alternative() for _ in range(rng.choice([1, 1, 2, 3])))


def run_split(rng):
    return rng.choice(
        [
            pre.Split(Regex(rng.choice(RUNS[:4] + RUNS[5:17])), rng.choice(BEHAVIORS), rng.random() < 0.3),
            pre.Split(Regex(rng.choice(CHOICES)), rng.choice(BEHAVIORS), rng.random() < 0.3),
            pre.Split(rng.choice(LITERALS), rng.choice(BEHAVIORS), rng.random() < 0.3),
            pre.Digits(rng.random() < 0.5),
            pre.Punctuation(rng.choice(BEHAVIORS)),
        ]
    )


def split(rng):
    return rng.choice(
        [
            pre.Split(Regex(grammar(rng)), "isolated"),
            pre.Split(Regex(grammar(rng)), "isolated"),
            pre.Split(Regex(rng.choice(RUNS)), rng.choice(BEHAVIORS), rng.random() < 0.3),
            pre.Split(Regex(choices(rng)), rng.choice(BEHAVIORS), rng.random() < 0.3),
            pre.Split(Regex(rng.choice(CHOICES)), *rng.choice([("isolated", False), ("removed", True)])),
            rng.choice([pre.Split(Regex(rng.choice(ONLY_ISOLATED)), "isolated"), pre.FixedLength(3)]),
            pre.Metaspace(rng.choice("▁▁▁_"), rng.choice(["always", "first", "never"]), rng.random() < 0.5),
            rng.choice(
                [pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(), pre.CharDelimiterSplit("a")]
            ),
            run_split(rng),
        ]
    )


def normalizer(rng):
    steps = [
        normalizers.NFC(),
        normalizers.NFKD(),
        normalizers.Lowercase(),
        normalizers.Strip(),
        normalizers.Prepend("▁"),
        normalizers.BertNormalizer(),
        normalizers.Replace(Regex(" {2,}"), " "),
        normalizers.StripAccents(),
        normalizers.Replace(rng.choice(' ,._，a":1'), rng.choice(["'", "_", "\n", "1", "e", "e ", ""])),
        normalizers.Replace(
            Regex(rng.choice([r"\A +| +\z", r"\s+", "^▁+$", r"\A▁", "(,|，)+"])), rng.choice(" ▁")
        ),
    ]
    return normalizers.Sequence(
        rng.sample(steps, rng.choice([0, 0, 1, 2])) + [normalizers.Replace(" ", "▁")] * (rng.random() < 0.3)
    )


def bpe(rng, words, byte_level):
    """Merges pairs that occur, across words too, so that a misplaced cut shows. Some are out of order."""
    units = pre.ByteLevel.alphabet() if byte_level else {*"".join(words)}
    units = [unit for unit in sorted(units) if rng.random() > 0.02] if rng.random() < 0.4 else sorted(units)
    fallback = [f"<0x{byte:02X}>" for byte in range(rng.choice([0, 0, 0xE4, 256]))] * (not byte_level)
    suffix = "" if fallback or rng.random() < 0.8 else rng.choice(["</w>", "</w>", "▁", "e"])
    last_units = [unit + suffix for unit in units if rng.random() > 0.01]
    tokens, merges = dict.fromkeys(["<unk>", *fallback, *units, *last_units]), {}
    between = [] if rng.random() < 0.7 else ["\uffff"]
    symbols = [symbol for word in words for symbol in (*word[:-1], word[-1:] + suffix, *between)]
    for _ in range(rng.choice([20, 150])):
        i = rng.randrange(max(len(symbols) - 1, 1))
        pair = tuple(symbols[i : i + 2])
        if len(pair) == 2 and all(part in tokens for part in pair):
            symbols[i : i + 2] = ["".join(pair)]
            tokens[symbols[i]] = merges[pair] = None
    merges = list(merges)
    for first, second in pairwise(
        rng.sample(range(len(merges)), min(len(merges), rng.choice([0, 0, 8, 100])))
    ):
        merges[first], merges[second] = merges[second], merges[first]
    options = {"fuse_unk": rng.random() < 0.4, "byte_fallback": bool(fallback), "end_of_word_suffix": suffix}
    options["ignore_merges"] = rng.random() < 0.4 and not suffix
    if rng.random() < 0.6:
        options["unk_token"] = rng.choice(["<unk>"] * 9 + ["a"])
    step = rng.choice([1, 1, 2])  # leaves ids unused
    return models.BPE({token: i * step for i, token in enumerate(tokens)}, merges, **options)


def subword_model(rng, words):
    text = "".join(words) or "a"
    starts = [rng.randrange(len(text)) for _ in range(200)]
    pieces = sorted({text[start : start + rng.choice([1, 1, 2, 3, 5])] for start in starts})
    if rng.random() < 0.5:
        return models.Unigram([("<unk>", 0.0), *((piece, -rng.randrange(1, 9) / 2) for piece in pieces)], 0)
    if rng.random() < 0.3:
        tokens = dict.fromkeys(["<unk>", *pieces, *words[::2]])
        return models.WordLevel({token: i for i, token in enumerate(tokens)}, unk_token="<unk>")
    tokens = dict.fromkeys(["<unk>", *pieces, *(f"##{piece}" for piece in pieces)])
    return models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="<unk>")


def post_processor(rng):
    cls, sep, flags = ("<unk>", 0), ("x", 1), [rng.random() < 0.5, rng.random() < 0.5]
    template = processors.TemplateProcessing("<unk> $A:1", "$B:2 x:3 x $A <unk>:1", [cls, sep])
    trimmer = processors.ByteLevel(add_prefix_space=flags[0], trim_offsets=flags[1])
    return rng.choice(
        [
            *[None, template, trimmer, processors.Sequence([trimmer, template])],
            *[processors.BertProcessing(sep, cls), processors.RobertaProcessing(sep, cls, *flags)],
        ]
    )


def add_token(rng, backend, content):
    flags = {
        name: rng.random() < 0.3 for name in ("single_word", "lstrip", "rstrip", "normalized", "special")
    }
    # Stock cannot look for an empty text, and picks by hash order between tokens that normalize alike.
    taken = {"", *map(backend.id_to_token, backend.get_added_tokens_decoder())}
    flags["normalized"] &= backend.normalizer.normalize_str(content) not in taken
    backend.add_tokens([AddedToken(content, **flags)])


def random_pipeline(rng):
    """A tokenizer and texts for it."""
    byte_level = rng.random() < 0.5
    steps = [split(rng) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
    if byte_level:
        steps.append(pre.ByteLevel(add_prefix_space=rng.random() < 0.2, use_regex=rng.random() < 0.2))
        steps += [run_split(rng)] * (rng.random() < 0.15)
    near_cuts = rng.choice([FRAGMENTS, [*'abe ,./_，я中文가1":', " a", "á", "<"]])
    added = [
        "".join(rng.choices(near_cuts, k=rng.choice([1, 2, 2, 3]))) for _ in range(rng.choice([0, 0, 2, 5]))
    ]
    texts = [hard_text(rng, rng.choice([3, 20, 60]), added * 3) for _ in range(12)]
    texts.append("".join(text[:12] + rng.choice(AT_CUTS) for text in texts * 8))

    backend = Tokenizer(models.BPE())
    backend.normalizer, backend.pre_tokenizer = normalizer(rng), pre.Sequence(steps)
    words = [
        w
        for text in texts
        for w, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text[:150]))
    ]
    backend.model = (
        bpe(rng, words, byte_level) if byte_level or rng.random() < 0.7 else subword_model(rng, words)
    )
    backend.post_processor = post_processor(rng)
    for content in added:
        add_token(rng, backend, content)
    return backend, texts
