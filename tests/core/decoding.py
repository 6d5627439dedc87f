"""What the tests of the decoder and of its stream share."""

import json
from functools import lru_cache

from tokenizers import AddedToken, Tokenizer, decoders, models

from tests.support import stock_backend
from vllm_fasttok.core.building import build_decoder
from vllm_fasttok.core.compile.decoders import compile_decoder, list_tokens

SPACES = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
CHAINS = {
    "none": None,
    "byte-level": decoders.ByteLevel(),
    "metaspace": decoders.Metaspace(),
    "metaspace-never": decoders.Metaspace(prepend_scheme="never"),
    "wordpiece": decoders.WordPiece(),
    "wordpiece-no-prefix": decoders.WordPiece(prefix="", cleanup=False),
    "suffix": decoders.BPEDecoder(),
    "gemma": decoders.Sequence(SPACES),
    "llama": decoders.Sequence([*SPACES, decoders.Strip(" ", left=1)]),
    "gguf": decoders.Sequence([*SPACES[1:], SPACES[0], decoders.ByteLevel(), decoders.Strip(" ", left=1)]),
    "fallback-first": decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()]),
}
PARTS = [
    *[
        "a",
        "b",
        "é",
        "ÿ",
        "Ā",
        "Ġ",
        "Ã",
        "©",
        "ð",
        "Ł",
        "中",
        "😀",
        "\ufffd",
        "\0",
        "▁",
        "▁",
        " ",
        "##",
        "</w>",
    ],
    *[".", "'", "n't", "'s", "do not", " ' ", "x" * 13, "<0x", "41>"],
]
BYTES = [f"<0x{byte:02X}>" for byte in " Aé▁中😀".encode() + b"\xff\xc0\xed"] + ["<0xc3>", "<0x+A>", "<0xG0>"]


def decoder_of(backend):
    added = backend.get_added_tokens_decoder().values()
    special = {token.content for token in added if token.special}
    tokens = list(map(backend.id_to_token, range(max(backend.get_vocab().values(), default=-1) + 1)))
    special_ids = [id for id, token in enumerate(tokens) if token in special]
    listed = list_tokens([None if token is None else token.encode() for token in tokens], special_ids)
    return build_decoder(
        compile_decoder(*listed, backend.decoder and json.loads(backend.decoder.__getstate__()))
    )


@lru_cache(1)
def family_pair(family):
    backend = stock_backend(family)
    return backend, decoder_of(backend)


def random_pair(rng, chain):
    """A small vocabulary with holes and special tokens, on stock and on the core."""
    tokens = ["".join(rng.choices(PARTS, k=rng.randint(1, 4))) for _ in range(30)] + BYTES
    tokens += [""] * (rng.random() < 0.2)
    ids = rng.sample(range(len(tokens) + 5), len(tokens))
    backend = Tokenizer(models.WordLevel(dict(zip(tokens, ids, strict=True)), unk_token="?"))
    backend.add_special_tokens([AddedToken(token, normalized=False) for token in tokens[:3]])
    if chain:
        backend.decoder = chain
    return backend, decoder_of(backend)


def random_ids(rng, backend, most):
    """Ids with runs of byte tokens, special tokens and ids that have no token."""
    size = backend.get_vocab_size()
    runs = [[backend.token_to_id(f"<0x{byte:02X}>") or 0 for byte in char.encode()] for char in " é▁中😀"]
    ids = []
    for _ in range(rng.randint(0, most)):
        ids += rng.choices(
            [[rng.randrange(size + 8)], [rng.randrange(min(size, 400))], [size - 1], rng.choice(runs)],
            [8, 2, 1, 2],
        )[0]
    return ids
