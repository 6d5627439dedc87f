"""Questions about the vocabulary, which stock's backend answers.

Stock's methods take the backend through the property of handles.py, some of them once for each token. These
read it directly, and keep what costs a pass over all added tokens.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from transformers import TokenizersBackend

from vllm_fasttok.hf.tracking.handles import WatchedBackend
from vllm_fasttok.hf.tracking.tracker import tracker_of

_MOST_ANSWERS = 16  # callers may bring any number of chat templates


class DirectVocabulary(WatchedBackend):
    _has_plain_vocabulary: bool  # the model's class leaves the added tokens and their ids to the backend

    def __len__(self) -> int:
        return self.__dict__["_tokenizer"].get_vocab_size(True)

    @property
    def vocab_size(self) -> int:
        """The size of the vocabulary without the added tokens."""
        return self.__dict__["_tokenizer"].get_vocab_size(False)

    @wraps(TokenizersBackend.num_special_tokens_to_add)
    def num_special_tokens_to_add(self, pair: Any = False) -> int:
        return self.__dict__["_tokenizer"].num_special_tokens_to_add(pair)

    @wraps(TokenizersBackend.convert_tokens_to_string)
    def convert_tokens_to_string(self, tokens: Any) -> str:
        decoder = self.__dict__["_tokenizer"].decoder
        return " ".join(tokens) if decoder is None else decoder.decode(tokens)

    @wraps(TokenizersBackend.convert_ids_to_tokens)
    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: Any = False) -> Any:
        backend = self.__dict__["_tokenizer"]
        if isinstance(ids, int):
            return backend.id_to_token(ids)
        if skip_special_tokens:
            special = set(self.all_special_ids)
            ids = [index for index in map(int, ids) if index not in special]
        return [*map(backend.id_to_token, map(int, ids))]

    @wraps(TokenizersBackend.convert_tokens_to_ids)
    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if isinstance(tokens, str):
            return self._convert_token_to_id_with_added_voc(tokens)
        if not self._has_plain_vocabulary:
            return super().convert_tokens_to_ids(tokens)
        ids = [*map(self.__dict__["_tokenizer"].token_to_id, tokens)]
        return [self.unk_token_id if id_ is None else id_ for id_ in ids] if None in ids else ids

    def _convert_token_to_id_with_added_voc(self, token: str) -> Any:
        index = self.__dict__["_tokenizer"].token_to_id(token)
        return self.unk_token_id if index is None else index

    @property
    def added_tokens_decoder(self) -> dict[int, Any]:
        """The added tokens, by id."""
        return self.__dict__["_tokenizer"].get_added_tokens_decoder()

    @wraps(TokenizersBackend.get_added_vocab)
    def get_added_vocab(self) -> dict[str, int]:
        return dict(self._remembered("ids", super().get_added_vocab))

    # To sanitize control tokens, stock calls these two for each chat.

    @property
    def added_tokens_encoder(self) -> dict[str, int]:
        """The ids of the added tokens, in ascending order."""
        return DirectVocabulary.get_added_vocab(self)

    def _get_control_tokens(self, chat_template: str) -> tuple[str, ...]:
        stock = super()._get_control_tokens
        named = None if self.chat_control_tokens is None else tuple(self.chat_control_tokens)
        return self._remembered((chat_template, named), lambda: stock(chat_template))

    def _remembered(self, key: Any, find: Callable[[], Any]) -> Any:
        if not self._has_plain_vocabulary:
            return find()
        answers = tracker_of(
            self
        ).about_added  # an edit replaces the dict, so a late answer goes to the old one
        if (answer := answers.get(key)) is None:
            if len(answers) >= _MOST_ANSWERS:
                answers.clear()
            answer = answers[key] = find()
        return answer
