"""Compiles what an edit may replace without new tables for the model: added tokens and the template."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

from vllm_fasttok.core.compile.added import AddedToken, added_token_traits, compile_added
from vllm_fasttok.core.compile.cuts import Cuts
from vllm_fasttok.core.compile.models.vocabulary import check_id_count
from vllm_fasttok.core.compile.post_processors import compile_templates, trimming_of
from vllm_fasttok.core.compile.spaces import Spacing, strips_normalized
from vllm_fasttok.core.compile.strings import Spec

Json = dict[str, Any]


@dataclass(frozen=True)
class Basis:
    """What an edit needs to know of the rest of the pipeline."""

    cuts: Cuts
    spacing: Spacing
    trimming: list[bool]
    token_texts: Spec  # the model's vocabulary, as an ft_strings
    holes: list[int]  # the ids below its end that have no token
    decoder: Json | None
    first_stages: str  # for the summary: those up to the model, and the decoder's
    last_stages: str

    def allows(self, added: Sequence[AddedToken], processors: list[Json]) -> bool:
        """Whether the rest was compiled as it would be beside these."""
        return trimming_of(processors) == self.trimming and all(map(self.allows_token, added))

    def allows_token(self, token: AddedToken) -> bool:
        return not (self.spacing.in_normalizer and strips_normalized(token))

    def compile(
        self, added: Sequence[AddedToken], cuts: Cuts, processors: list[Json], has_processor: bool
    ) -> Spec:
        """An ft_edit_spec without its base. The cuts must hold beside the tokens."""
        templates = compile_templates(processors)
        template_ids = [item["id"] for name in ("single", "pair") for item in templates[name]["items"]]
        id_count = 1 + max(self.token_texts["count"] - 1, *(token.id for token in added), *template_ids, 0)
        check_id_count(id_count)
        return {
            "traits": added_token_traits() | cuts.traits(),
            "raw_added": compile_added(token for token in added if not token.normalized),
            "normalized_added": compile_added(
                (token for token in added if token.normalized), self.spacing.normalized_exchange
            ),
            **templates,
            "lacks_post_processor": not has_processor,
            "id_count": id_count,
        }

    def summary(self, processors: list[Json]) -> str:
        return (
            " > ".join([self.first_stages, *(step["type"] for step in processors)])
            + f"; decoder {self.last_stages}"
        )

    def tokens(self) -> list[str | None]:
        """The model's vocabulary, by id."""
        data, offsets = self.token_texts["bytes"], self.token_texts["offsets"].tolist()
        tokens: list[str | None] = [data[start:end].decode() for start, end in pairwise(offsets)]
        for hole in self.holes:
            tokens[hole] = None
        return tokens


def decoder_tokens(tokens: list[Any], added: Sequence[AddedToken]) -> tuple[list[str | None], list[int]]:
    """What decoding gives for each id, and the ids that it skips as special."""
    id_count = max(len(tokens), *(token.id + 1 for token in added), 0)
    looked_up = tokens + [None] * (id_count - len(tokens))
    for token in added:
        looked_up[token.id] = token.pattern
    special = {token.content for token in added if token.special}
    return looked_up, list(compress(range(id_count), map(special.__contains__, looked_up)))
