"""Comparisons with the stock tokenizer, and the hard text to run them on."""

from contextlib import contextmanager

from vllm_fasttok import settings
from vllm_fasttok.core.binding import lib, set_simd, simd
from vllm_fasttok.core.engine import Options

# What the split rules, the normalizers and the models tell apart.
FRAGMENTS = [
    *" " * 6, "  ", "\n", "\n", "\r\n", "\r", "\t", "\u00a0", "\u3000", "\u0085", "\x1c", "\u200b", "\0",
    *"'" * 3, "'s", "'S", "'ll", "'rE", "'ſ", "'t", "s", "l", "e", "a", "the", "Word", "HTTP", "I", "ǅ", "ʰ",
    "é", "É", "я", "Я", "中", "文", "々", "〇", "⺀", "\U00016ff0", "あ", "カ", "가", "ᄀ", "ᅡ", "क", "ि", "ก",
    "\u0301", "\u0323", "\ufe0f", "\U0001d400", "\U0001d7ce", "🙂", "❤", "\U0010ffff", "\ue000", "\U00013000",
    "1", "23", "456", "²", "٣", "Ⅷ", "!", ".", ",", "/", "//", "-", "(", "<", ">", "$", "_",
    "。", "，", "“", "▁", "##", '"', ":", "ا",
]  # fmt: skip


def hard_text(rng, pieces, extra=()):
    """A few kinds of fragment, so that they meet often, some in runs that cross blocks."""
    kinds = rng.sample([*FRAGMENTS, *extra], rng.choice([3, 6, 12, 40]))
    return "".join(rng.choice(kinds) * rng.choice([1] * 30 + [2, 3, 4, 70]) for _ in range(pieces))


def instruction_sets():
    """Forces each one that this machine has in turn."""
    before = simd()
    try:
        for name in ("scalar", "avx2", "avx512", "neon"):
            if lib.ft_set_simd(name.encode()):
                yield name
    finally:
        set_simd(before)


@contextmanager
def threads(count):
    lib.ft_set_threads(count)
    try:
        yield
    finally:
        lib.ft_set_threads(settings.threads())


@contextmanager
def cache_budget(size):
    """Starts with empty caches."""
    lib.ft_set_cache_budget(size)
    try:
        yield
    finally:
        lib.ft_set_cache_budget(settings.cache_bytes())


def assert_same_ids(engine, backend, texts):
    expected = [encoding.ids for encoding in backend.encode_batch_fast(texts)]
    for name in instruction_sets():
        with cache_budget(8 << 20):  # or the model would run for the first instruction set alone
            for text, ids in zip(texts, expected, strict=True):
                if engine.encode(text, Options()) != ids:
                    raise AssertionError(f"on {name}, ids differ for {shrink(engine, backend, text)!r}")
    return expected


def assert_same_spans(engine, backend, texts):
    for text, encoding in zip(texts, backend.encode_batch(texts), strict=True):
        batch = engine.encode_batch([text], Options(with_spans=True))
        assert batch.ids.tolist() == encoding.ids, ascii(text[:200])
        assert list(map(tuple, batch.spans.tolist())) == encoding.offsets, ascii(text[:200])


def shrink(engine, backend, text):
    """A short text on which the ids still differ."""
    size = len(text) // 2
    while size:
        shorter = (text[:start] + text[start + size :] for start in range(0, len(text), size))
        found = next((t for t in shorter if engine.encode(t, Options()) != backend.encode(t).ids), None)
        text, size = (text, size // 2) if found is None else (found, min(size, len(found)))
    return text
