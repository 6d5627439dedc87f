"""One state of a backend, compiled, with a stock twin that later edits do not reach."""

from collections.abc import Sequence
from typing import Any

from tokenizers import Encoding
from tokenizers.models import BPE, Model

from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.loading import load_engine
from vllm_fasttok.hf.tracking.backend import Settings, Stages, assemble, copy_model, read_options


class Snapshot:
    """The twin is a second backend over the same model, with the stages and added tokens of that moment."""

    def __init__(self, model: Model, stages: Stages, added: list[AddedToken]) -> None:
        self._twin = assemble(model, stages, added)
        self._options = read_options(model)
        self.engine = load_engine(self._twin)
        self.is_bpe = type(model) is BPE
        self.has_zero_types = self._has_zero_types()
        self.has_warned_of_clean_up = False

    def _has_zero_types(self) -> bool:
        """Whether a text without a pair has type 0 throughout. Types come from the template, not the text."""
        text = Encoding()
        text.pad(1)
        return not any(self._twin.post_process(text).type_ids)

    def stock_encodings(
        self, inputs: Sequence[Any], settings: Settings, add_special_tokens: bool
    ) -> list[Encoding]:
        """The caller holds the tracker's lock."""
        model = self._twin.model
        if read_options(model) != self._options:  # the one thing that the twin shares has been edited
            self._twin.model = copy_model(model, self._options)
        settings.apply(self._twin)
        return self._twin.encode_batch(inputs, add_special_tokens=add_special_tokens)
