"""What the lean API has in place of tiktoken's calls, and its errors."""

import numpy as np
import pyarrow as pa
import pytest
import tiktoken

from tests.support import CASES, stock_backend
from vllm_fasttok import Tokenizer

TEXT = "Hello<|endoftext|> wörld"


@pytest.fixture(scope="module", params=["native", "on stock"])
def core(request):
    tokenizer = Tokenizer(stock_backend("gpt2"))
    assert tokenizer.is_native
    if request.param == "on stock":
        tokenizer.engine = None
    return tokenizer


def test_vocabulary(core):
    stock = stock_backend("gpt2")
    assert core.vocab_size == stock.get_vocab_size()
    for id_ in (0, np.uint32(995), 50256, 50257):
        assert core.id_to_token(id_) == stock.id_to_token(id_)
    for token in ("Ġworld", "<|endoftext|>", "no such token"):
        assert core.token_to_id(token) == stock.token_to_id(token)


def test_split_special_tokens(core):
    stock, seen = stock_backend("gpt2"), []
    for split in (True, None, False, True):
        stock.encode_special_tokens = bool(split)
        seen.append(ids := stock.encode(TEXT).ids)
        assert core.encode(TEXT, split_special_tokens=split) == ids
        assert core.count(TEXT, split_special_tokens=split) == len(ids)
        for texts in ([TEXT], pa.array([TEXT])):
            assert core.encode_batch(texts, split_special_tokens=split).tolist() == [ids]
    assert seen[0] != seen[1]


def test_beside_tiktoken():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ll": 256, b"\xc3\xb6": 257}
    pattern = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
    stock = tiktoken.Encoding(
        "small", pat_str=pattern, mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 300}
    )
    core = Tokenizer.from_tiktoken(stock)
    assert core.is_native and core.vocab_size == stock.n_vocab
    for text in (TEXT, f"{TEXT}\ud800"):
        assert (
            core.encode(text, split_special_tokens=True) == stock.encode_ordinary(text) != core.encode(text)
        )
    assert [*map(core.token_to_id, ("ll", b"\xc3", "<|endoftext|>", "lll"))] == [256, 0xC3, 300, None]
    assert [*map(core.id_to_token, (256, 0xC3, 300, 299))] == [b"ll", b"\xc3", b"<|endoftext|>", None]


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(CASES, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(CASES).dictionary_encode(),
        pa.array([None, *CASES]).slice(3, 9),
        pa.chunked_array([CASES[:5], [], CASES[5:9]], pa.string()),
        pa.chunked_array([], pa.string()),
        pa.array([]),
    ],
    ids=lambda column: f"{column.type} {len(column)}",
)
def test_arrow_arrays(core, column):
    expected = [row.ids for row in stock_backend("gpt2").encode_batch_fast(column.to_pylist())]
    assert core.encode_batch(column).tolist() == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda core: core.encode("ab\ud800"), TypeError, r"lone surrogate U\+D800 at index 2"),
        (lambda core: core.count(b"a"), TypeError, "must be a str, not bytes"),
        (lambda core: core.encode_batch(["a", "\udfff"]), TypeError, r"text 1 .* U\+DFFF at index 0"),
        (lambda core: core.encode_batch(["a", "b", None]), TypeError, "text 2 .* not NoneType"),
        (lambda core: core.encode_batch(pa.array(["a", None])), TypeError, "text 1 of the batch is null"),
        (lambda core: core.encode_batch(pa.array([1])), TypeError, "strings, not int64"),
        (lambda core: core.encode_batch(pa.table({"a": ["b"]})), TypeError, "not a Table"),
        (lambda core: core.encode_utf8(b"abc\xff", [0, 1, 4]), TypeError, "text 1 .* 0xFF at byte 2"),
        (lambda core: core.decode([5, -100]), OverflowError, "id -100 at index 1 .*labels"),
        (lambda core: core.decode(np.array([5, 6, 2**32])), OverflowError, "id 4294967296 at index 2"),
        (lambda core: core.decode([5, 1.5]), TypeError, "index 1 must be an int, not float"),
        (lambda core: core.decode_batch([[5], [6, -100]]), OverflowError, "id -100 at index 1 of row 1"),
        (lambda core: core.decode_stream().step(-100), TypeError, "not -100"),
        (lambda core: core.id_to_token(-100), OverflowError, "id -100"),
    ],
)
def test_errors_name_the_culprit(core, call, error, message):
    with pytest.raises(error, match=message):
        call(core)
