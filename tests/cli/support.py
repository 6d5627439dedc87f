"""Files to encode, and what they must give."""

import json
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import CASES, folder_of, sample_texts, stock_backend

GPT2 = folder_of("gpt2") / "tokenizer.json"
TEXTS = [*CASES, "", *sample_texts(30_000)]
LINES = ["first", " naïve 日本語 ", "a\u2028b\x85c\x0bd\x01e", '{"text": "json"}', "last"]
stock = cache(stock_backend)


def stock_ids(texts, family="gpt2", special=True):
    return [row.ids for row in stock(family).encode_batch_fast(texts, add_special_tokens=special)]


def jsonl(texts, ascii_only=False):
    records = ({"id": number, "text": text, "meta": {"text": 1}} for number, text in enumerate(texts))
    return "".join(json.dumps(record, ensure_ascii=ascii_only) + "\n" for record in records).encode()


def parquet(column, **options):
    return parquet_of(pa.table({"id": range(len(column)), "text": column}), **options)


def parquet_of(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def packed(data, codec):
    return pa.compress(data, codec, asbytes=True)


def ids_in(path):
    """The rows of ids of any output."""
    if path.suffix == ".parquet":
        return pq.read_table(path)["input_ids"].to_pylist()
    if path.suffix == ".bin":
        return megatron_rows(path)[1]
    ids, offsets = np.load(path), np.load(path.with_suffix(".offsets.npy"))
    assert offsets[-1] == len(ids)
    return [ids[start:end].tolist() for start, end in pairwise(offsets)]


def megatron_rows(path):
    """The dtype and the documents, read as Megatron's IndexedDataset reads them."""
    index, data = path.with_suffix(".idx").read_bytes(), path.read_bytes()
    assert index[:17] == b"MMIDIDX\0\0" + (1).to_bytes(8, "little")
    dtype = {4: np.int32, 5: np.int64, 8: np.uint16}[index[17]]
    count, boundary_count = map(int, np.frombuffer(index, np.uint64, 2, 18))
    lengths = np.frombuffer(index, np.int32, count, 34)
    pointers = np.frombuffer(index, np.int64, count, 34 + 4 * count)
    assert np.frombuffer(index[34 + 12 * count :], np.int64).tolist() == [*range(count + 1)]
    assert boundary_count == count + 1
    return dtype, [
        np.frombuffer(data, dtype, *entry).tolist() for entry in zip(lengths, pointers, strict=True)
    ]
