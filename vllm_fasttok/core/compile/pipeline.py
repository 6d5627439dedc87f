"""A whole tokenizers pipeline to an ft_model_spec and the decoder's tables."""

from typing import Any

from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.cuts import prove_cuts
from vllm_fasttok.core.compile.edits import Basis, Compiled
from vllm_fasttok.core.compile.models import compile_model
from vllm_fasttok.core.compile.models.seams import seam_stages
from vllm_fasttok.core.compile.models.wordpiece import as_wordpiece
from vllm_fasttok.core.compile.normalizers import compile_normalizers, read_normalizers
from vllm_fasttok.core.compile.post_processors import compile_trimming, trimming_of, trims_offsets
from vllm_fasttok.core.compile.spaces import keep_spaces
from vllm_fasttok.core.compile.split.pre_tokenizers import compile_pre_tokenizers
from vllm_fasttok.core.compile.split.stage import Stage, pack_stages
from vllm_fasttok.core.compile.strings import Spec, Strings
from vllm_fasttok.core.errors import Unsupported

Json = dict[str, Any]


def flatten(step: Json | None) -> list[Json]:
    """The steps of a component, with Sequences opened."""
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    (children,) = (value for value in step.values() if isinstance(value, list))
    return [leaf for child in children for leaf in flatten(child)]


def compile_pipeline(config: Json, added: list[AddedToken]) -> Compiled:
    """`config` is the backend's own JSON, with the lists as listed.py gives them."""
    model = as_wordpiece(config["model"]) if config["model"]["type"] == "WordLevel" else config["model"]
    normalizers, pre_tokenizers, processors, decoders = (
        flatten(config[name]) for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    )
    stages, byte_level = compile_pre_tokenizers(pre_tokenizers)
    if model["type"] not in (("BPE",) if byte_level else ("BPE", "Unigram", "WordPiece")):
        raise Unsupported(f"the model {config['model']['type']}{' after ByteLevel' if byte_level else ''}")
    vocab = model["vocab"]
    strings = vocab.tokens

    spacing = keep_spaces(
        normalizers, stages, vocab, added, allowed=not byte_level and not trims_offsets(processors)
    )
    if model["type"] == "BPE" and not byte_level:
        stages += seam_stages(model, strings, spacing.symbol)
    splits = pack_stages(spacing.stages(stages))
    basis = Basis(
        cuts=prove_cuts(added, read_normalizers(normalizers), stages),
        spacing=spacing,
        trimming=trimming_of(processors),
        token_texts=vocab.texts,
        holes=vocab.holes,
        decoder=config["decoder"],
        first_stages=_names([*normalizers, *pre_tokenizers, config["model"]]),
        last_stages=_names(decoders),
    )
    spec = {
        **basis.compile(added, basis.cuts, processors, config["post_processor"] is not None),
        "normalizer": compile_normalizers(spacing.normalizers(normalizers)),
        "splits": splits,
        "split_count": len(splits),
        "needs_origins": _needs_origins(normalizers, stages),
        "token_texts": basis.token_texts,
        "exchanged_in_normalizer": spacing.in_normalizer,
        "exchanged_in_words": spacing.first_stage is not None,
    }
    if byte_level and any(step.get("empty_origin") for step in spec["normalizer"]["steps"]):
        # The text then starts with characters that have no origin, and stock misplaces those of the rest.
        raise Unsupported("ByteLevel after a Replace with an empty match")

    def encode(strings: Strings) -> Spec:
        return strings.byte_level() if byte_level else spacing.spell(strings)

    spec |= compile_trimming(processors, strings, spec["id_count"])
    spec |= compile_model(model, strings, encode, byte_level, spec["id_count"])
    return Compiled(spec, basis.compile_decoder(added), basis.summary(processors), basis)


def _names(steps: list[Json]) -> str:
    return " > ".join(step["type"] for step in steps) or "none"


def _needs_origins(normalizers: list[Json], stages: list[Stage]) -> bool:
    """Metaspace's "first" asks where a piece came from, which is plain only if nothing has moved the text."""
    schemes = [stage.fields["prepend"] for stage in stages if stage.kind == "FT_SPLIT_PREFIX"]
    return "FT_PREPEND_FIRST" in schemes and (bool(normalizers) or len(schemes) > 1)
