"""Fuzzes the Python side and the core together, against stock."""

import random

import tokenizers
from tokenizers.decoders import DecodeStream

from tests.core.decoding import random_ids
from tests.core.test_random_pipelines import check_call, random_options
from tests.native.pipelines import FAILED, damaged, outcome, varied_pipeline
from vllm_fasttok import Tokenizer


def compare(rng, ours, stock, texts):
    """Both give the same, or both fail. Returns whether the core served the pipeline."""
    assert "probe" not in ours.describe()
    if "share an id" in ours.describe() or getattr(stock.model, "dropout", None):
        return False  # two stock tokenizers differ too
    rows = []
    for text in texts:
        expected = outcome(lambda text=text: stock.encode(text).ids)
        assert outcome(ours.encode, text, reuse=rng.random() < 0.3) == expected, ascii(text)
        if expected is not FAILED:
            rows.append(expected[:30])
    if stock.get_vocab_size():
        rows += [random_ids(rng, stock, 12) for _ in range(4)]
    for ids in rows:
        skip = rng.random() < 0.5
        assert outcome(ours.decode, ids, skip) == outcome(stock.decode, ids, skip), (ids, skip)
        stream, stock_stream = ours.decode_stream(skip), DecodeStream(skip_special_tokens=skip)
        for id_ in ids:
            expected = outcome(stock_stream.step, stock, id_)
            assert outcome(stream.step, id_) == expected, (ids, skip)
            if expected is FAILED:
                break
    for text in texts if ours.is_native else ():
        batch = [text, *(other[: rng.randrange(30)] for other in rng.sample(texts, rng.choice([0, 3])))]
        pairs = [rng.choice([None, None, rng.choice(texts)[:20]]) for _ in batch]
        check_call(ours.engine, stock, batch, pairs, random_options(rng))
    return ours.is_native


def compare_file(rng, path, texts):
    try:
        ours = Tokenizer.from_file(path)
    except ValueError as error:
        assert path.name in str(error)
        if "lacks the prefix" not in str(error):  # on which stock aborts
            assert outcome(tokenizers.Tokenizer.from_file, str(path)) is FAILED
        return False
    stock = tokenizers.Tokenizer.from_file(str(path))
    stock.no_padding()
    stock.no_truncation()
    return compare(rng, ours, stock, texts)


def fuzz_files(folder, seed, count, damages):
    """Tries `count` pipelines, each whole and then damaged in several ways. The file that fails stays in the
    folder. Returns how many files the core served."""
    path, served = folder / "tokenizer.json", 0
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        backend, texts = varied_pipeline(rng)
        whole = backend.to_str()
        for data in [whole.encode(), *(damaged(rng, whole) for _ in range(damages))]:
            path.write_bytes(data)
            served += compare_file(rng, path, texts)
            texts = rng.sample(texts, 5)
    return served
