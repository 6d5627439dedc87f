"""Engines that differ from a compiled one in added tokens or the template, and share the rest with it.

They need no probe of their own, since the stages that were probed are the same.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from vllm_fasttok.core import _glue
from vllm_fasttok.core.binding import address, ffi
from vllm_fasttok.core.building import build, build_decoder
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.cuts import Cuts
from vllm_fasttok.core.compile.edits import Basis, Json
from vllm_fasttok.core.compile.pipeline import flatten
from vllm_fasttok.core.decoder import Decoder
from vllm_fasttok.core.engine import Engine


class EditedEngine(Engine):
    """Its decoder has a slot for every id, so that is made only when something is decoded."""

    basis: Basis

    def __init__(
        self, root: Engine, encoder: _glue.Encoder, cuts: Cuts, added: Collection[AddedToken], summary: str
    ) -> None:
        assert root.basis
        self.root, self.basis, self.cuts = root, root.basis, cuts
        self._encoder, self._added, self.summary = encoder, added, summary
        self.encode = encoder.encode

    @cached_property
    def decoder(self) -> Decoder:  # type: ignore[override]
        return build_decoder(self.basis.compile_decoder(self._added))

    @cached_property
    def decode(self) -> Any:  # type: ignore[override]
        return self.decoder.decode

    @cached_property
    def decode_batch(self) -> Any:  # type: ignore[override]
        return self.decoder.decode_batch

    @cached_property
    def decode_utf8(self) -> Any:  # type: ignore[override]
        return self.decoder.decode_utf8

    @cached_property
    def model(self) -> Any:
        """Valid while this engine lives."""
        return ffi.cast("ft_model *", self._encoder.address())


def with_edits(engine: Engine, added: list[AddedToken], post_processor: Json | None) -> Engine | None:
    """The engine with these in place of its own, or None if that takes a compile. May raise Unsupported."""
    root, processors = engine.root if isinstance(engine, EditedEngine) else engine, flatten(post_processor)
    basis = root.basis
    if not basis or not basis.allows(added, processors):
        return None
    cuts = basis.cuts.beside(added)
    spec = basis.compile(added, cuts, processors, post_processor is not None)
    model = build("model", {"base": root.model, **spec}, "edit")
    encoder = _glue.Encoder(address(model), (model, root), spec["id_count"])
    return EditedEngine(root, encoder, cuts, added, basis.summary(processors))


def with_token(engine: Engine, token: AddedToken, added: Collection[AddedToken]) -> Engine | None:
    """The engine with one token of a new id, in microseconds, or None if that takes `with_edits`.

    `added` is all that it then has.
    """
    basis, sought = engine.basis, token.sought
    if not basis or not sought or not basis.allows_token(token):
        return None
    root, cuts = (engine.root, engine.cuts) if isinstance(engine, EditedEngine) else (engine, basis.cuts)
    if not cuts.ignores(token) and cuts.beside([token]) is not cuts:
        return None
    if token.normalized and basis.spacing.in_normalizer:
        sought = sought.translate(basis.spacing.exchange)
    try:
        encoder = engine._encoder.with_token(sought.encode(), token.id, token.flags, token.normalized)
    except ValueError:  # another token is sought as the same text, or the id is too large
        return None
    return EditedEngine(root, encoder, cuts, added, engine.summary)
