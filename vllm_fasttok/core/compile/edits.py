"""Compiles what an edit may replace without new tables for the model: added tokens and the template."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from vllm_fasttok.core.binding import ffi, lib
from vllm_fasttok.core.compile.added import AddedToken, added_token_traits, compile_added
from vllm_fasttok.core.compile.cuts import Cuts
from vllm_fasttok.core.compile.decoders import CompiledDecoder, compile_decoder
from vllm_fasttok.core.compile.models.vocabulary import check_id_count
from vllm_fasttok.core.compile.post_processors import compile_templates, trimming_of
from vllm_fasttok.core.compile.spaces import Spacing, strips_normalized
from vllm_fasttok.core.compile.strings import Spec, find_among, offsets_of, strings_spec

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

    def compile_decoder(self, added: Collection[AddedToken]) -> CompiledDecoder:
        """Stock decodes an id by its added token if it has one, and skips all that read as a special one."""
        tokens = _overlay(self.token_texts, {token.id: token.pattern.encode() for token in added})
        is_unused = np.arange(tokens["count"]) >= self.token_texts["count"]
        is_unused[self.holes] = True
        is_unused[[token.id for token in added]] = False
        flags = np.zeros(tokens["count"], np.uint8)
        flags[[*find_among(tokens, [token.content.encode() for token in added if token.special])]] = (
            lib.FT_ID_SPECIAL
        )
        flags[is_unused] = lib.FT_ID_UNUSED
        return compile_decoder(tokens, flags, self.decoder)

    def pack(self) -> dict[str, bytes]:
        """As sections of an entry of the cache, without the tokens, which the model has too."""
        cuts = self.cuts
        plain = vars(self) | {
            "cuts": [cuts.start_matters, {mark: sorted(images) for mark, images in cuts.images.items()}],
            "spacing": astuple(self.spacing),
            "token_texts": None,
        }
        return {
            "basis": json.dumps(plain).encode(),
            "cut sets": b"".join(
                np.packbits(each).tobytes() for each in (cuts.letters, cuts.followers, cuts.before)
            ),
        }

    @classmethod
    def unpack(cls, sections: Mapping[str, memoryview], model: Any) -> "Basis":
        plain = json.loads(bytes(sections["basis"]))
        start_matters, images = plain["cuts"]
        letters, followers, before = (
            np.unpackbits(np.frombuffer(sections["cut sets"], np.uint8)).view(bool).reshape(3, -1)
        )
        images = {mark: set(each) for mark, each in images.items()}
        texts = lib.ft_model_token_texts(model)
        offsets = np.zeros(texts.count + 1, np.uint32)
        if texts.count:
            ffi.memmove(offsets, texts.offsets, offsets.nbytes)
        rich = {
            "cuts": Cuts(letters, followers, start_matters, before, images),
            "spacing": Spacing(*plain["spacing"]),
            "token_texts": strings_spec(ffi.buffer(texts.bytes, texts.size)[:], offsets),
        }
        return cls(**plain | rich)


@dataclass(frozen=True)
class Compiled:
    """All that an engine is built from."""

    spec: Spec
    decoder: CompiledDecoder
    summary: str
    basis: Basis | None = None


def _overlay(strings: Spec, replacements: dict[int, bytes]) -> Spec:
    """An ft_strings with some strings replaced, and as many more as that takes."""
    data, count = strings["bytes"], max(strings["count"], max(replacements, default=-1) + 1)
    offsets = np.pad(strings["offsets"], (0, count - strings["count"]), "edge")
    lengths, position = np.diff(offsets), 0
    parts: list[bytes] = []
    for index, string in sorted(replacements.items()):
        parts += (data[position : offsets[index]], string)
        position, lengths[index] = offsets[index + 1], len(string)
    return strings_spec(b"".join([*parts, data[position:]]), offsets_of(lengths))
