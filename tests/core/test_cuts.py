"""Cuts change no id and no offset. FASTTOK_TEST_FULL runs thirty times as many random pipelines.

A window ends at the first cut after 16 KiB. So each short text here comes after that much of a filler token,
and is cut at the first place that the compiler allows.
"""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as pre

from tests.core.normalizer_cases import charsmap, pattern
from tests.core.random_pipelines import BEHAVIORS, add_token, random_pipeline, split
from tests.support import FULL
from vllm_fasttok.core.compile import cuts
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine

SEEDS = range(120 if FULL else 4)
FILLER = "\x02" * 512
WINDOW = FILLER * 32
LETTERS = "aesAйя中中文가각17ςاकがม"


def assert_cuts_change_nothing(backend, texts):
    """Stock gets one filler on each side, and offsets count from the end of the fillers."""
    backend.add_tokens([AddedToken(FILLER, normalized=False)])
    filler = backend.token_to_id(FILLER)
    engine = load_engine(backend)
    setup = f"{backend.normalizer} {backend.pre_tokenizer} {backend.get_added_tokens_decoder()}"

    def without_fillers(ids, spans, start):
        kept = np.array(ids) != filler
        return np.array(ids)[kept].tolist(), (np.array(spans, int)[kept] - start).tolist()

    for text in texts:
        padded, context = WINDOW + text + WINDOW * 2, f"{text!a} {setup}".replace(FILLER, "")
        ids = engine.encode(padded, Options(add_special_tokens=False))  # declines where stock fails
        stock = backend.encode(FILLER + text + FILLER, add_special_tokens=False)
        expected = without_fillers(stock.ids, stock.offsets, len(FILLER))
        assert [id_ for id_ in ids if id_ != filler] == expected[0], context
        with suppress(Declined):
            ours = engine.encode_batch([padded], Options(add_special_tokens=False, with_spans=True))
            assert without_fillers(ours.ids, ours.spans, len(WINDOW)) == expected, context


def telling_pipeline(normalizer, pre_tokenizer, texts):
    """Its ids show each character, and whether that starts a word."""
    seen = "".join(map(normalizer.normalize_str, [*texts, *"".join(texts)]))
    characters = sorted({*seen, *"".join(texts), *cuts.MARKS, *"▁\n'"})
    tokens = ["<unk>", *characters, *(f"##{character}" for character in characters)]
    backend = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}, unk_token="<unk>"))
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    return backend


def meddling_normalizer(rng, marks):
    """Steps that rewrite the marks and what stands near them, but seldom a letter, which ends the proof."""
    near = [*marks, *marks, " ", " ", "\n", rng.choice(["\u0301", "\u0306", "'", "▁", ":"])]

    def content():
        return "".join(rng.choices([*near, *"e" * 12], k=rng.choice([0, 1, 1, 1, 1, 2])))  # e joins words

    def regex():
        head, tail = (
            rng.choice([*marks, *marks, rng.choice(near)]),
            rng.choice(["", "", "", " ", rng.choice(near)]),
        )
        start, end = rng.choice([*[""] * 8, "^", r"\A"]), rng.choice(["", "$", r"\z"])
        return start + re.escape(head) + rng.choice(["", "", "", "+", "+", "{2,}"]) + re.escape(tail) + end

    kinds = [
        lambda: n.BertNormalizer(lowercase=rng.random() < 0.5),
        lambda: rng.choice([n.NFC, n.NFD, n.NFKC, n.NFKD, n.StripAccents, n.Lowercase, n.Nmt])(),
        lambda: rng.choice([n.Strip(left=False), n.Strip(right=False), n.Prepend("▁")]),
        lambda: charsmap({rng.choice([*near, *LETTERS]) + rng.choice(["", "", "\u0301"]): content()}),
        lambda: n.Replace("".join(rng.choices(near, k=rng.choice([1, 2, 2, 3]))), content()),
        lambda: pattern(regex(), content()),
    ]
    return n.Sequence([kind() for kind in rng.choices(kinds, [2, 2, 1, 1, 2, 6], k=rng.randint(1, 3))])


def texts_around_cuts(rng, marks):
    letters = rng.sample(LETTERS, 3)
    followers = [*letters, *cuts.MORE_FOLLOWERS]
    near = [*marks, *followers, " ", "\n", "\u0301"]

    def context():
        return "".join(rng.choices(near, k=rng.randrange(3)))

    return [
        context() + rng.choice(letters) + rng.choice(marks) + rng.choice(followers) + context()
        for _ in range(40)
    ]


def check_random_pipeline(rng, meddling):
    """Returns whether the core answered."""
    marks = rng.choices(cuts.MARKS + "     ", k=2)
    texts = texts_around_cuts(rng, marks)
    if meddling:
        on_mark = pre.Split(rng.choice(marks), rng.choice(BEHAVIORS))
        splits = [on_mark, split(rng), pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer()]
        backend = telling_pipeline(meddling_normalizer(rng, marks), rng.choice(splits), texts)
    else:
        backend, _ = random_pipeline(rng)
        backend.post_processor = None
    for text in texts[: rng.choice([0, 0, 0, 1, 2] if meddling else [0, 1, 1, 2])]:
        add_token(rng, backend, text[rng.randrange(len(text)) :][: rng.choice([1, 1, 2, 3])])
    if rng.random() < 0.6:  # a follower that ends the segment after the mark
        backend.add_tokens([AddedToken(":", normalized=False)])
    try:
        assert_cuts_change_nothing(backend, texts)
    except (Unsupported, Declined):
        return False
    return True


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("meddling", [False, True])
def test_random_pipelines(meddling, seed):
    rng = random.Random(seed)
    count = 50 if meddling else 25
    assert sum(check_random_pipeline(rng, meddling) for _ in range(count)) > count / 2


@pytest.mark.parametrize(
    ("steps", "token", "text"),
    [
        ([n.BertNormalizer(), n.Replace(". ", "_ ")], None, "a.中\n"),
        ([n.Replace(",:", "_")], None, "a,:"),
        ([n.Replace(Regex(" +$"), "_")], "EOT:", "a EOT:"),
        ([n.Replace(Regex(r" \z"), "e")], "EOT:", "a EOT:"),
        ([n.BertNormalizer(), n.Replace(Regex(r" \z"), "_")], None, "中,a"),
        ([n.BertNormalizer(), n.Strip(), n.Replace(" ", ",")], "EOT:", "中 EOT:"),
        ([n.BertNormalizer(), n.Replace("  ", "_")], None, "a 中"),
        ([n.Prepend("_")], "EOT", "EOT a"),
    ],
)
def test_what_a_mark_becomes_depends_on_its_context(steps, token, text):
    backend = telling_pipeline(n.Sequence(steps), pre.Whitespace(), [text, "e"])
    if token:
        backend.add_tokens([AddedToken(token, normalized=False)])
    assert_cuts_change_nothing(backend, [text])


@pytest.mark.parametrize(
    ("part", "claim"),
    [("splits_between", True), ("_touches", False), ("follow_cut", None)],
)
def test_a_wrong_proof_is_caught(part, claim, monkeypatch):
    follow_cut = cuts.follow_cut
    wrong = (lambda _, *cut: follow_cut([], *cut)) if part == "follow_cut" else (lambda *_: claim)
    monkeypatch.setattr(cuts, part, wrong)
    rng = random.Random(1234)
    with pytest.raises(AssertionError):
        for _ in range(100):
            check_random_pipeline(rng, meddling=True)
