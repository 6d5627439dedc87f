"""Writes a tokenizer's specs and stock's answers to a file for the C programs (native/tests/fixture.h)."""

import os
import random
from unittest import mock

import numpy as np

from tests.core.parity import hard_text
from tests.core.test_random_pipelines import random_options, stock_encode
from tests.native.pipelines import FAILED, outcome, varied_pipeline
from tests.support import CASES, sample_texts, stock_backend
from vllm_fasttok.core import building, loading
from vllm_fasttok.core.binding import address, ffi
from vllm_fasttok.core.cache import engines
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined, Unsupported

ROOTS, LINKS, SITES = range(3)
NUMBER, FLAG, LENGTH, OPTIONAL = range(4)
OPTIONAL_POINTERS = {"bpe", "unigram", "wordpiece", "byte_fallback", "entries", "margins", "planes"}


class Image:
    """C arrays as numbered blocks, and the pointers between them as links."""

    def __init__(self):
        self.blocks, self.links, self.sites = [b""] * 3, [], []

    def add_spec(self, kind, spec):
        arrays = []
        root = building.convert(ffi.typeof(f"ft_{kind}_spec *"), spec, arrays)
        return self._add_array(root, {address(array): array for array in sorted(arrays, key=len)})

    def _add_array(self, array, arrays):
        number, item = len(self.blocks), ffi.typeof(array).item
        self.blocks.append(ffi.buffer(array)[:])
        if item.kind == "struct" and item.cname != "ft_span":
            for index, struct in enumerate(array):
                self._add_fields(struct, number, index * ffi.sizeof(item), arrays)
        elif len(array):
            self.sites.append((number, 0, ffi.sizeof(item), len(array), NUMBER))
        return number

    def _add_fields(self, struct, block, start, arrays):
        for name, field in ffi.typeof(struct).fields:
            value, offset = getattr(struct, name), start + field.offset
            if field.type.kind == "struct":
                self._add_fields(value, block, offset, arrays)
                continue
            if field.type.kind == "pointer" and value:
                self.links.append((block, offset, self._add_array(arrays[address(value)], arrays)))
            if (kind := _site_kind(name, field.type, value)) is not None:
                self.sites.append((block, offset, ffi.sizeof(field.type), 1, kind))


def _site_kind(name, ctype, value):
    """How a field may be damaged without overstating the size of an array, which no callee could notice."""
    if ctype.kind == "pointer":
        return OPTIONAL if value and name in OPTIONAL_POINTERS else None
    if name.endswith(("count", "size")) or name == "bytewise":
        return LENGTH if value and name != "bytewise" else None
    return FLAG if ctype.cname == "_Bool" else NUMBER


def compile_with_specs(backend):
    """A new engine, and the specs that it was built from."""
    with (
        mock.patch.object(engines, "_engines", {}),
        mock.patch.dict(os.environ, FASTTOK_CACHE_DIR="off"),
        mock.patch.object(loading, "EngineBuild", wraps=building.EngineBuild) as spy,
    ):
        engine = loading.load_engine(backend)
    _, compiled = spy.call_args.args
    return engine, {"model": compiled.spec, "decoder": compiled.decoder.spec}


def _options_block(options):
    fields = options._asdict()
    del fields["cache_salt"]
    fields["truncation"] = "FT_KEEP_ALL" if options.max_length is None else f"FT_{options.truncation.upper()}"
    fields["max_length"] = options.max_length or 0
    return ffi.buffer(building.convert(ffi.typeof("ft_options *"), fields, []))[:]


def _case_blocks(backend, text, pair, options):
    stock = stock_encode(backend, text, pair, options)
    decoded = [outcome(backend.decode, stock.ids, skip) for skip in (False, True)]
    return [
        _options_block(options),
        text.encode("utf-32-le"),
        b"" if pair is None else f" {pair}".encode("utf-32-le"),
        np.array(stock.ids, np.uint32).tobytes(),
        bytes(stock.type_ids),
        bytes(stock.special_tokens_mask),
        np.array(stock.offsets, np.uint32).tobytes(),
        *(b"\xff" if text is FAILED else text.encode() for text in decoded),
    ]


def write_fixture(path, backend, calls):
    """Keeps those of the calls, each (text, pair, options), that the core does not leave to stock."""
    engine, specs = compile_with_specs(backend)
    image = Image()
    roots = [image.add_spec(kind, specs[kind]) for kind in ("model", "decoder")] + [len(image.blocks)]
    for text, pair, options in calls:
        try:
            engine.encode_batch([text], options, [pair])
        except Declined:
            continue
        image.blocks += _case_blocks(backend, text, pair, options)
    for number, rows in ((ROOTS, roots), (LINKS, image.links), (SITES, image.sites)):
        image.blocks[number] = np.array(rows, np.uint64).tobytes()
    with open(path, "wb") as file:
        file.write(len(image.blocks).to_bytes(8, "little"))
        file.writelines(len(block).to_bytes(8, "little") + block for block in image.blocks)
    return path


def _calls(rng, texts, long_text):
    """The first calls share their options, and so make a batch."""
    plain = [(text, None, Options(with_layout=True)) for text in ["", *texts, long_text]]
    spans = [(text, None, Options(with_spans=True)) for text in texts]
    varied = [
        (text[:2000], rng.choice([None, None, rng.choice(texts)[:40]]), random_options(rng)) for text in texts
    ]
    return plain + spans + varied + [(long_text[:20_000], None, Options(reuse=True))] * 2


def family_fixture(folder, family, size):
    """With the hard cases and about `size` characters of documents."""
    rng, backend = random.Random(family), stock_backend(family)
    added = [token.content for token in backend.get_added_tokens_decoder().values()]
    added = added[:2] + added[-2:]
    texts = [text[:2000] for text in CASES] + [hard_text(rng, 40, added) for _ in range(30)]
    documents = sample_texts(size)
    long_text = "".join(text[: size // len(documents)] + rng.choice(added) for text in documents)
    return write_fixture(folder / f"{family}.fixture", backend, _calls(rng, texts, long_text))


def random_fixtures(folder, seed, count):
    rng, paths = random.Random(seed), []
    while len(paths) < count:
        backend, texts = varied_pipeline(rng)
        try:
            path = folder / f"random-{len(paths)}.fixture"
            paths.append(write_fixture(path, backend, _calls(rng, texts, texts[-1])))
        except Unsupported:
            continue
    return paths
