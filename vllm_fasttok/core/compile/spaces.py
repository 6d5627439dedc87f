"""Lets SentencePiece pipelines leave spaces as they are.

Such a pipeline turns every space into a symbol such as "▁", which means copying all of the text. From that
step on, the core runs it with the two characters exchanged: in the stages, the added tokens and the
vocabulary alike. The step then turns the rare "▁" into a space instead. Renaming characters changes no
result.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.split.stage import Stage
from vllm_fasttok.core.compile.strings import Spec, Strings


@dataclass(frozen=True)
class Spacing:
    """How a pipeline treats spaces. Each method gives a part of the pipeline as the core is to run it."""

    symbol: str = " "  # what a space is by the time it reaches the model
    first_stage: int | None = None  # the first that is exchanged; None if nothing is
    in_normalizer: bool = False

    @property
    def exchange(self) -> dict[int, int]:
        return {ord(" "): ord(self.symbol), ord(self.symbol): ord(" ")}

    @property
    def normalized_exchange(self) -> dict[int, int]:
        return self.exchange if self.in_normalizer else {}

    def normalizers(self, steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not self.in_normalizer:
            return steps
        *earlier, last = steps
        if earlier[-1:] == [{"type": "Prepend", "prepend": self.symbol}]:  # it would become a space next
            earlier[-1] = {"type": "Prepend", "prepend": " "}
        return [*earlier, {**last, "pattern": {"String": self.symbol}, "content": " "}]

    def stages(self, stages: list[Stage]) -> list[Stage]:
        if self.first_stage is None:
            return stages
        later = (stage for stage in stages[self.first_stage :] if not _never_matches(stage))
        return stages[: self.first_stage] + [replace(stage, exchange=self.exchange) for stage in later]

    def spell(self, strings: Strings) -> Spec:
        return strings.utf8() if self.first_stage is None else strings.utf8(f" {self.symbol}")


def _never_matches(stage: Stage) -> bool:
    """A split on the spaces that are gone by then, as Gemma has."""
    if stage.kind != "FT_SPLIT_RUN" or stage.fields.get("invert"):
        return False
    return bool(stage.classes[0][ord(" ")] and np.count_nonzero(stage.classes[0]) == 1)


def strips_normalized(token: AddedToken) -> bool:
    """Such a token must tell a space from the symbol, so no normalizer may exchange them."""
    return token.normalized and (token.lstrip or token.rstrip)


def keep_spaces(
    normalizers: list[dict[str, Any]],
    stages: list[Stage],
    tokens: Container[str],
    added: list[AddedToken],
    *,
    allowed: bool,
) -> Spacing:
    """Finds the step that turns spaces into a symbol, and exchanges the two from there on if that is safe."""
    last = normalizers[-1] if normalizers else {}
    prefixes = [i for i, stage in enumerate(stages) if stage.kind == "FT_SPLIT_PREFIX"]
    if last.get("pattern") == {"String": " "} and len(last["content"]) == 1:
        spacing = Spacing(last["content"], 0, in_normalizer=True)
        allowed &= not prefixes and not any(map(strips_normalized, added))
    elif prefixes:
        spacing = Spacing(chr(stages[prefixes[0]].fields["prefix"]), prefixes[0])
        allowed &= len(prefixes) == 1
    else:
        return Spacing()
    # Byte fallback for the symbol would give the wrong bytes, and the grammars know the space by its byte.
    allowed &= spacing.symbol == "▁" and spacing.symbol in tokens
    allowed &= not any(stage.kind == "FT_SPLIT_GRAMMAR" for stage in stages[spacing.first_stage :])
    return spacing if allowed else Spacing(spacing.symbol)
