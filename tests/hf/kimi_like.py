"""A tokenizer with the structure of Kimi's, whose own code comes only with the model."""

import itertools

import tiktoken
from tiktoken.load import load_tiktoken_bpe
from transformers import PythonBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode

PATTERN = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""


class TikTokenTokenizer(PythonBackend):
    def __init__(self, vocab_file, added_tokens_decoder, **kwargs):
        ranks = load_tiktoken_bpe(vocab_file)
        special = {f"<|reserved_token_{index}|>": index for index in range(len(ranks), len(ranks) + 16)}
        for index, token in added_tokens_decoder.items():
            special[token.content] = special.pop(f"<|reserved_token_{index}|>")
        self.model = tiktoken.Encoding("like", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=special)
        letters = bytes_to_unicode()
        self.decoder = {
            index: "".join(map(letters.get, self.model.decode_single_token_bytes(index)))
            for index in range(self.model.n_vocab)
        }
        self.encoder = {token: index for index, token in self.decoder.items()}
        super().__init__(added_tokens_decoder=added_tokens_decoder, **kwargs)

    def encode(self, text, allow_special_tokens=True, **kwargs):
        if kwargs:
            return super().encode(text, **kwargs)
        how = {"allowed_special": "all"} if allow_special_tokens else {"disallowed_special": ()}
        pieces = self._split_whitespaces_or_nonwhitespaces(text, 25_000)
        return [index for piece in pieces for index in self.model.encode(piece, **how)]

    @staticmethod
    def _split_whitespaces_or_nonwhitespaces(text, limit):
        cuts, start = [0], 0
        for _, run in itertools.groupby(text, str.isspace):
            end = start + len(list(run))
            cuts += range(start + limit, end, limit)
            start = end
        return [text[start:end] for start, end in itertools.pairwise([*cuts, len(text)])]

    def _tokenize(self, text):
        return [self.decoder[index] for index in self.encode(text)]

    def _convert_token_to_id(self, token):
        return self.encoder.get(token)

    def _convert_id_to_token(self, index):
        return self.decoder.get(index)

    def get_vocab(self):
        return self.encoder
