"""One state of a backend, compiled, with a stock twin that later edits do not reach."""

import json
from typing import Any

from tokenizers import Encoding, Tokenizer
from tokenizers.models import BPE, Model

from vllm_fasttok.core.assembly import STAGES, Stages, assemble
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.pipeline import flatten
from vllm_fasttok.core.compile.post_processors import numbers_texts_only
from vllm_fasttok.core.editing import with_edits, with_token
from vllm_fasttok.core.engine import Engine, Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.loading import load_engine
from vllm_fasttok.hf.tracking.backend import Settings, copy_model, read_options

Added = dict[int, AddedToken]  # by id; never changed once a snapshot has it

_TEMPLATE = STAGES.index("post_processor")


class Snapshot:
    """The twin is a second backend over the same model, with the stages and added tokens of that moment."""

    def __init__(self, model: Model, stages: Stages, added: Added, base: "Snapshot | None" = None) -> None:
        """`base` is an earlier one of the same model, which shares its tables with these stages."""
        self._model, self._options, self._stages, self._added = model, read_options(model), stages, added
        self._known_twin: Tokenizer | None = None
        twin, post_processor = self._twin, json.loads(stages[_TEMPLATE])
        tokens = sorted(added.values())
        edited = base and with_edits(base.engine, tokens, post_processor)
        self.engine: Engine = edited or load_engine(twin, tokens)
        self.has_decoder = not edited
        self.is_bpe = type(model) is BPE
        self.has_zero_types = self._has_zero_types()
        self.numbers_texts_only = numbers_texts_only(flatten(post_processor))
        self.has_warned_of_clean_up = False

    def shares_tables_with(self, stages: Stages) -> bool:
        return all(
            own == other
            for at, (own, other) in enumerate(zip(self._stages, stages, strict=True))
            if at != _TEMPLATE
        )

    def with_token(self, token: AddedToken, added: Added) -> "Snapshot | None":
        """The state after one new token, with `added` as all of them. None if that takes more work."""
        engine = with_token(self.engine, token, added.values())
        if engine is None:
            return None
        after = Snapshot.__new__(Snapshot)
        vars(after).update(vars(self), engine=engine, has_decoder=False, _added=added, _known_twin=None)
        return after

    def make_decoder(self) -> None:
        self.has_decoder = bool(self.engine.decode)

    @property
    def _twin(self) -> Tokenizer:
        if self._known_twin is None:
            self._known_twin = assemble(self._model, self._stages, sorted(self._added.values()))
        return self._known_twin

    def _has_zero_types(self) -> bool:
        """Whether a text without a pair has type 0 throughout. Types come from the template, not the text."""
        text = Encoding()
        text.pad(1)
        return not any(self._twin.post_process(text).type_ids)

    def count_sequences(self, is_pair: bool, add_special_tokens: bool) -> int:
        """BatchEncoding.n_sequences, for a post-processor that numbers more than the texts."""
        processor = self._twin.post_processor
        return processor.process(Encoding(), Encoding() if is_pair else None, add_special_tokens).n_sequences

    def encode_records(self, inputs: Any, options: Options) -> list[bytes]:
        """The record of each part of a call's result, or Declined."""
        if not self.numbers_texts_only:
            raise Declined
        texts, pairs, pre_split = inputs
        return self.engine.encode_records(texts, options, pairs, pre_split)

    def stock_encodings(self, inputs: Any, settings: Settings, options: Options) -> list[Encoding]:
        """The Encoding of each row of a call's result. The caller holds the tracker's lock."""
        model = self._twin.model
        if read_options(model) != self._options:  # the one thing that the twin shares has been edited
            self._twin.model = copy_model(model, self._options)
        settings.apply(self._twin)
        texts, pairs, pre_split = inputs
        rows = texts if pairs is None else list(zip(texts, pairs, strict=True))
        firsts = self._twin.encode_batch(rows, pre_split, options.add_special_tokens)
        return [row for one in firsts for row in (one, *one.overflowing)] if options.with_overflow else firsts
