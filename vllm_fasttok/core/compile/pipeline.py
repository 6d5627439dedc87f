"""A whole tokenizers pipeline to an ft_model_spec and the decoder's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile import bpe
from vllm_fasttok.core.compile.added import AddedToken, added_token_traits, compile_added
from vllm_fasttok.core.compile.cuts import cut_traits
from vllm_fasttok.core.compile.ids import check_id_count, tokens_by_id
from vllm_fasttok.core.compile.normalizers import compile_normalizers
from vllm_fasttok.core.compile.pre_tokenizers import compile_pre_tokenizers
from vllm_fasttok.core.compile.spaces import keep_spaces
from vllm_fasttok.core.compile.stages import Stage, pack_stages
from vllm_fasttok.core.compile.strings import Spec, Strings
from vllm_fasttok.core.compile.subword import as_wordpiece, compile_unigram, compile_wordpiece
from vllm_fasttok.core.compile.templates import compile_templates, compile_trimming, trims_offsets
from vllm_fasttok.core.errors import Unsupported

Json = dict[str, Any]


@dataclass(frozen=True)
class Compiled:
    spec: Spec
    tokens: list[str | None]  # by id, as decoding looks them up
    special_ids: list[int]
    summary: str


def flatten(step: Json | None) -> list[Json]:
    """The steps of a component, with Sequences opened."""
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    (children,) = (value for value in step.values() if isinstance(value, list))
    return [leaf for child in children for leaf in flatten(child)]


def compile_pipeline(config: Json, added: list[AddedToken], normalize: Callable[[str], str]) -> Compiled:
    """`config` is the backend's own JSON, and `normalize` its normalizer."""
    model = as_wordpiece(config["model"]) if config["model"]["type"] == "WordLevel" else config["model"]
    normalizers, pre_tokenizers, processors, decoders = (
        flatten(config[name]) for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    )
    stages, byte_level = compile_pre_tokenizers(pre_tokenizers)
    if model["type"] not in (("BPE",) if byte_level else ("BPE", "Unigram", "WordPiece")):
        raise Unsupported(f"the model {config['model']['type']}{' after ByteLevel' if byte_level else ''}")
    tokens = _tokens_by_id(model)
    strings = Strings.of([token or "" for token in tokens] if None in tokens else tokens)

    spacing = keep_spaces(
        normalizers, stages, tokens, added, allowed=not byte_level and not trims_offsets(processors)
    )
    if model["type"] == "BPE" and not byte_level:
        stages += bpe.seams(model, strings, spacing.symbol)
    spec = {
        "raw_added": compile_added(token for token in added if not token.normalized),
        "normalized_added": compile_added(
            (token for token in added if token.normalized), spacing.normalized_exchange
        ),
        "normalizer": compile_normalizers(spacing.normalizers(normalizers)),
        "splits": (splits := pack_stages(spacing.stages(stages))),
        "split_count": len(splits),
        "traits": added_token_traits() | cut_traits(added, normalizers, normalize, stages),
        "needs_origins": _needs_origins(normalizers, stages),
        **compile_templates(processors),
    }
    if byte_level and any(step.get("empty_origin") for step in spec["normalizer"]["steps"]):
        raise Unsupported("ByteLevel after a Replace with an empty match")  # stock loses its place

    def spell(spelled: Strings) -> Spec:
        return spelled.byte_level() if byte_level else spacing.strings(spelled).utf8()

    spelled = spell(strings)
    template_ids = [item["id"] for name in ("single", "pair") for item in spec[name]["items"]]
    spec["id_count"] = id_count = 1 + max(len(tokens) - 1, *(token.id for token in added), *template_ids, 0)
    check_id_count(id_count)
    spec["widths"] = _widths(model, strings, spell, spelled, id_count)
    spec |= compile_trimming(processors, strings, id_count)
    spec |= _word_model(model, spelled, spell, byte_level)

    summary = (
        f"{_names([*normalizers, *pre_tokenizers, config['model'], *processors])}; decoder {_names(decoders)}"
    )
    return Compiled(spec, *_decoder_tokens(tokens, added, id_count), summary)


def _names(steps: list[Json]) -> str:
    return " > ".join(step["type"] for step in steps) or "none"


def _tokens_by_id(model: Json) -> list[Any]:
    if model["type"] == "Unigram":
        return [token for token, _ in model["vocab"]]
    return tokens_by_id(model["vocab"])


def _word_model(model: Json, tokens: Spec, spell: Callable[[Strings], Spec], byte_level: bool) -> Spec:
    if model["type"] == "BPE":
        return bpe.compile_bpe(model, tokens, spell, byte_level)
    if model["type"] == "Unigram":
        return {"unigram": compile_unigram(model, tokens), "may_decline": model["unk_id"] is None}
    return {
        "wordpiece": compile_wordpiece(model, tokens),
        "may_decline": model["unk_token"] not in model["vocab"],
    }


def _widths(
    model: Json, tokens: Strings, spell: Callable[[Strings], Spec], spelled: Spec, id_count: int
) -> NDArray[np.uint32]:
    widths = np.zeros(id_count, np.uint32)
    widths[: spelled["count"]] = np.diff(spelled["offsets"])

    def shorten(ids: NDArray[np.intp], affix: str) -> None:
        widths[ids] -= np.minimum(widths[ids], spell(Strings.of([affix]))["size"])

    if model["type"] == "WordPiece":
        prefix = model["continuing_subword_prefix"]
        shorten(tokens.with_affix(prefix, at_end=False), prefix)
    elif model["byte_fallback"]:
        ids, names = tokens.with_affix("<0x", at_end=False), {*bpe.BYTE_TOKENS}
        widths[list(compress(ids, map(names.__contains__, tokens.starting_with("<0x"))))] = (
            model["type"] == "BPE"
        )
    elif suffix := model.get("end_of_word_suffix"):
        shorten(bpe.word_ends(tokens, suffix), suffix)
    unk = model["unk_id"] if model["type"] == "Unigram" else model["vocab"].get(model["unk_token"])
    if unk is not None:
        widths[unk] = 0
    return widths


def _needs_origins(normalizers: list[Json], stages: list[Stage]) -> bool:
    """Metaspace's "first" asks where a piece came from, which is plain only if nothing has moved the text."""
    schemes = [stage.fields["prepend"] for stage in stages if stage.kind == "FT_SPLIT_PREFIX"]
    return "FT_PREPEND_FIRST" in schemes and (bool(normalizers) or len(schemes) > 1)


def _decoder_tokens(
    tokens: list[Any], added: list[AddedToken], id_count: int
) -> tuple[list[str | None], list[int]]:
    looked_up = tokens + [None] * (id_count - len(tokens))
    for token in added:
        looked_up[token.id] = token.pattern
    special = {token.content for token in added if token.special}
    return looked_up, list(compress(range(id_count), map(special.__contains__, looked_up)))
