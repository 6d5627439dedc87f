"""The tokenizer of a stage. Ray copies a stage to every task, so a stage holds only the way to load it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from vllm_fasttok.corpus.pretrained import description_of, load_tokenizer

MAX_LOADED = 8
_loaded: dict[str, Any] = {}  # by digest, oldest first


class StageTokenizer:
    """Loads at once, so that a wrong name fails where the job is defined; then once in each process."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model = model
        self._options = dict(options)
        tokenizer = load_tokenizer(model, **options)
        # `datasets.map` caches by a stage's pickle, so this is the same in every run, until the files change.
        description = f"{model!a} {self._options!a} {description_of(tokenizer)}"
        self._digest = hashlib.sha256(description.encode()).hexdigest()
        self._remember(tokenizer)

    def get(self) -> Any:
        """The tokenizer."""
        tokenizer = _loaded.get(self._digest)
        if tokenizer is None:
            tokenizer = load_tokenizer(self._model, **self._options)
            self._remember(tokenizer)
        return tokenizer

    def _remember(self, tokenizer: Any) -> None:
        _loaded[self._digest] = tokenizer
        for digest in [*_loaded][:-MAX_LOADED]:
            _loaded.pop(digest, None)
