"""What an installed package must do, with no checkout and no network. Prints the instruction set."""

from pathlib import Path

import tokenizers

import vllm_fasttok
from vllm_fasttok.core.binding import simd


def main():
    assert {"site-packages", "dist-packages"} & set(Path(vllm_fasttok.__file__).parts)
    text = "Hello, wörld! It's 2024 — 今日は、世界。\n\n    def encode(text): pass 🙂 " * 40
    for kind in (
        tokenizers.ByteLevelBPETokenizer,
        tokenizers.SentencePieceBPETokenizer,
        tokenizers.SentencePieceUnigramTokenizer,
        tokenizers.BertWordPieceTokenizer,
    ):
        trained = kind()
        trained.train_from_iterator([text], vocab_size=280, show_progress=False)
        stock = tokenizers.Tokenizer.from_str(trained.to_str())
        ours, ids = vllm_fasttok.Tokenizer(stock), stock.encode(text).ids
        assert ours.is_native, ours.describe()
        assert ours.encode(text) == ids
        assert ours.encode_batch([text] * 40).tolist() == [ids] * 40
        assert ours.decode(ids, True) == stock.decode(ids, True)
    print(simd())


if __name__ == "__main__":
    main()
