"""The table of patches. A change in vLLM turns off the rows that rely on the changed part, and nothing else.

With any row off, results stay those of `auto`. The rows that keep text private fail safe: without them no
cache is shared. docs/architecture.md shows this table, and a test keeps the two alike.
"""

import os
from dataclasses import dataclass

from vllm_fasttok import settings
from vllm_fasttok.vllm.patches.patch import Changed, Patch, When

_ENTRY = "vllm.entrypoints"
_SCORING = f"{_ENTRY}.pooling.scoring"
_CHAT_REQUEST = f"{_ENTRY}.openai.chat_completion.protocol:ChatCompletionRequest"
_HARMONY = f"{_ENTRY}.openai.parser.harmony_utils"
_ONLINE = "vllm.renderers.online_renderer:OnlineRenderer"
_PARAMS = "vllm.renderers:TokenizeParams"
_COMPLETION = ("prompts", "tok_params", "prompt_extras")
_CHAT = ("conversations", "chat_params", "tok_params", "prompt_extras")
_PROMPTS = ("prompts", "tokenization_kwargs")
_AT_REGISTRATION = When.INSTALLED | When.RUST_ON_AUTO

MODE_CHOICE = Patch(
    "mode-choice",
    "the choice of a model's mode",
    When.INSTALLED,
    "vllm.config:ModelConfig.__post_init__",
    "mode_choice:choosing_as_auto",
    outlasts_mismatch=True,
)
RUST_FRONT_END = Patch(
    "rust-front-end",
    "keeping the Rust front end for other users",
    When.RUST_ON_AUTO,
    f"{_ENTRY}.launchers.frontend_selection:outside_rollout_scope",
    "rust_front_end:neutral_without_the_flag",
    needs={f"{_ENTRY}.launchers.frontend_selection:_FRONTEND_NEUTRAL_GENERAL_PLUGINS": ()},
    is_optional=True,  # since 0.36
    outlasts_mismatch=True,
)
FROZEN_COPY = Patch(
    "frozen-copy",
    "one copy of the tokenizer for all threads",
    When.TRANSFORMERS,
    "vllm.tokenizers.hf:maybe_make_thread_pool",
    "frozen_copy:with_one_copy",
    reads=("",),
)
REQUEST_SCOPES = Patch(
    "request-scopes",
    "the fast renderer",
    When.ACCELERATED,
    "renderer:render_chat_async",
    needs={
        "renderer:render_cmpl": _COMPLETION,
        "renderer:render_cmpl_async": _COMPLETION,
        "renderer:render_chat": _CHAT,
        "renderer:render_chat_async": _CHAT,
        "renderer:tokenize_prompts": ("prompts", "params"),
        "renderer:tokenize_prompts_async": ("prompts", "params"),
        "renderer:default_cmpl_tok_params": (),
        "renderer:default_chat_tok_params": (),
        _PARAMS: ("do_lower_case", "return_token_offsets", "truncate_prompt_tokens"),
    },
    outlasts_mismatch=True,
)
LIVE_CHECKS = Patch(
    "live-checks",
    "checking against stock",
    When.ACCELERATED,
    "renderer:render_messages",
    needs={
        "renderer:render_messages": ("messages", "params"),
        "renderer:warmup": (),
        "vllm.multimodal.media:MEDIA_CONNECTOR_REGISTRY.load": (),
        "vllm.config:ParallelConfig._api_process_count": (),
        "transformers.utils.chat_template_utils:datetime": (),
    },
)
PRIVATE_TOKENIZE = Patch(
    "private-tokenize",
    "sharing caches beside /tokenize",
    When.ACCELERATED | When.PREFIX_CACHING,
    f"{_ENTRY}.serve.tokenize.serving:ServingTokenization.create_tokenize",
    "private_endpoints:privately",
)
PRIVATE_COUNT = Patch(
    "private-count",
    "sharing caches beside /v1/messages/count_tokens",
    When.ACCELERATED | When.PREFIX_CACHING,
    f"{_ENTRY}.anthropic.serving:AnthropicServingMessages.count_tokens",
    "private_endpoints:privately",
)
THREAD_SCOPES = Patch(
    "thread-scopes",
    "caching of words and offline batching in vLLM's threads",
    When.ACCELERATED,
    "vllm.renderers.base:_SwappableExecutor.submit",
)
ENCODING_AHEAD = Patch(
    "encoding-ahead",
    "encoding ahead",
    When.TRANSFORMERS,
    "renderer:_tokenize_prompt",
    reads=(
        "",
        "tokenize_prompt",
        "renderer:_tokenize_text_prompt",
        "renderer:_tokenize_singleton_prompt",
        "renderer:_tokenize_singleton_prompt_async",
        f"{_PARAMS}._validate_text",
        f"{_PARAMS}._text_len_check",
    ),
)
MESSAGES_TO_IDS = Patch(
    "messages-to-ids",
    "one trip for a chat's template and ids",
    When.JINJA,
    "renderer:render_messages_async",
    needs={"renderer:_render_with_timeout": ()},
    reads=("", "renderer:_resolve_content_format", "safe_apply_chat_template"),
)
JSON_BODIES = Patch(
    "json-bodies",
    "native parsing of requests",
    When.ACCELERATED,
    "starlette.requests:Request.json",
    "json_bodies:parsing_natively",
    reads=("",),
)
BODY_VALIDATION = Patch(
    "body-validation",
    "quick validation of plain messages",
    When.ACCELERATED | When.GENERATING,
    "fastapi._compat:ModelField.validate",
    "message_validation:in_bodies",
    reads=(_CHAT_REQUEST, f"{_ENTRY}.serve.tokenize.protocol:TokenizeChatRequest"),
)
CONVERSION_VALIDATION = Patch(
    "conversion-validation",
    "quick validation of converted messages",
    When.ACCELERATED | When.GENERATING,
    f"{_CHAT_REQUEST}.__init__",
    "message_validation:in_conversions",
    reads=(_CHAT_REQUEST,),
)
MESSAGE_PARSING = Patch(
    "message-parsing",
    "quick parsing of plain messages",
    When.ACCELERATED,
    "vllm.renderers.chat_utils:parse_chat_messages_async",
    "message_parsing:parsing_plain_messages",
    reads=(
        "",
        *(
            f"{prefix}parse_chat_message_content{suffix}"
            for prefix in ("", "_")
            for suffix in ("", "_parts", "_part", "_mm_part")
        ),
        "_collect_extra_fields",
        "_strip_claude_code_billing_header",
        "_reject_reserved_placeholder_in_text",
        "_postprocess_messages",
    ),
)
TOOL_DUMPS = Patch(
    "tool-dumps",
    "quick conversion of tools",
    When.ACCELERATED | When.GENERATING,
    f"{_ENTRY}.openai.chat_completion.protocol:ChatCompletionToolsParam",
    "tool_dumps:dumping_directly",
    reads=("", "FunctionDefinition"),
)
ID_CHECK = Patch(
    "id-check",
    "the quick check of ids",
    When.ACCELERATED,
    "vllm.renderers:BaseRenderer.validate_token_ids",
    "id_passes:checking_bounds_only",
    reads=("",),
)
ID_PACKING = Patch(
    "id-packing",
    "native packing of ids",
    When.ACCELERATED,
    "vllm.v1.engine.core_client:_with_packed_prompt",
    "id_passes:packing_natively",
    reads=("",),
    is_optional=True,  # since 0.34
)
RENDERED_IDS = Patch(
    "rendered-ids",
    "quick replies of the render endpoints",
    When.ACCELERATED | When.GENERATING,
    f"{_ENTRY}.scale_out.token_in_token_out.protocol:GenerateRequest",
    "id_replies:in_rendered_requests",
    reads=("", "RenderedGenerateRequest"),
)
JSON_IDS = Patch(
    "json-ids",
    "native writing of ids",
    When.ACCELERATED,
    "starlette.responses:JSONResponse.render",
    "id_replies:in_json_responses",
    reads=("",),
)
RENDERED_JSON = Patch(
    "rendered-json",
    "native writing of rendered ids",
    When.ACCELERATED | When.GENERATING,
    f"{_ENTRY}.serve.utils.api_utils:create_json_response",
    "id_replies:in_created_responses",
    reads=("",),
    is_optional=True,  # since 0.33
)
STREAM_SEED = Patch(
    "stream-seed",
    "the quick start of a reply's text",
    When.TRANSFORMERS | When.GENERATING,
    "vllm.v1.engine.detokenizer:FastIncrementalDetokenizer.__init__",
    "stream_seed:seeding_with_the_tail",
    reads=("FastIncrementalDetokenizer", "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.__init__"),
    superseded_by="vllm.v1.engine.detokenizer:get_decode_stream_seed",
)
RESPONSE_ITEMS = Patch(
    "response-items",
    "quick validation of plain input items",
    When.ACCELERATED | When.GENERATING,
    "fastapi.dependencies.utils:_validate_value_with_model_field",
    "response_items:in_bodies",
    needs={"fastapi.dependencies.utils:_validate_value_with_model_field": ("field", "value")},
    reads=(f"{_ENTRY}.openai.responses.protocol:ResponsesRequest",),
)
TOOL_USES = Patch(
    "tool-uses",
    "native writing of tool inputs",
    When.ACCELERATED | When.GENERATING,
    f"{_ENTRY}.anthropic.serving:AnthropicServingMessages",
    "tool_uses:writing_natively",
    reads=(f"{_ENTRY}.anthropic.serving:AnthropicServingMessages._convert_tool_use_block",),
)
PARSER_LEXERS = Patch(
    "parser-lexers",
    "sharing of the parsers' lexers",
    When.ACCELERATED | When.GENERATING,
    "vllm.parser.engine.streaming_parser_engine:_build_drop_info",
    "parser_lexers:building_once",
    reads=("", "LexerShape", "IncrementalLexer"),
)
HARMONY_SCOPES = Patch(
    "harmony-scopes",
    "caching, counting and checking of Harmony chats",
    When.HARMONY,
    _ONLINE,
    "harmony.scopes:announcing",
    reads=(f"{_ONLINE}._make_request_with_harmony", f"{_ONLINE}.render_responses_harmony_messages"),
    outlasts_mismatch=True,
)
HARMONY_IDS = Patch(
    "harmony-ids",
    "native encoding of Harmony chats",
    When.HARMONY,
    f"{_HARMONY}:render_for_completion",
    "harmony.rendering:rendering_on_the_core",
    reads=("", "auto_drop_analysis_messages", "_use_legacy_tool_call_headers"),
)
HARMONY_TURNS = Patch(
    "harmony-turns",
    "quick parsing of Harmony chats",
    When.HARMONY,
    f"{_HARMONY}:parse_chat_inputs_to_harmony_messages",
    "harmony.turns:parsing_to_turns",
    reads=(
        "",
        "parse_chat_input_to_harmony_message",
        "flatten_input_text_content",
        f"{_ONLINE}._make_request_with_harmony",
    ),
)
TEKKEN_CHATS = Patch(
    "tekken-chats",
    "one call of the core for a Mistral chat",
    When.TEKKEN,
    "vllm.tokenizers.mistral:MistralTokenizer.apply_chat_template",
    "mistral.chats:encoding_afterwards",
    reads=("",),
)
TEKKEN_TURNS = Patch(
    "tekken-turns",
    "quick writing of Mistral's plain turns",
    When.TEKKEN,
    "mistral_common.tokens.tokenizers.instruct:InstructTokenizerBase.encode_instruct",
)
MISTRAL_GRAMMARS = Patch(
    "mistral-grammars",
    "quick writing of Mistral's grammars",
    When.TEKKEN | When.GENERATING,
    "vllm.parser.mistral:MistralParser.adjust_request",
    "mistral.grammars:without_plain_messages",
    reads=("",),
)
TOOL_SCHEMAS = Patch(
    "tool-schemas",
    "the quick check of Mistral's tools",
    When.TEKKEN,
    "mistral_common.protocol.instruct.validator:validate_json_schema_by_draft7",
    "mistral.tool_schemas:passing_plain_schemas",
    reads=("",),
    is_optional=True,  # an older mistral_common lacks it
)
LOGPROBS_WARM_UP = Patch(
    "logprobs-warm-up",
    "logprobs warm-up",
    When.ACCELERATED,
    "vllm.tokenizers.detokenizer_utils:get_leading_space_marker",
)
OFFLINE_GENERATION = Patch(
    "offline-generation",
    "batching of prompts to generate from",
    When.TRANSFORMERS | When.OFFLINE,
    f"{_ENTRY}.llm:LLM._add_completion_requests",
    "offline_batch:batching",
    needs={f"{_ENTRY}.llm:LLM._add_completion_requests": _PROMPTS, f"{_PARAMS}.with_kwargs": ()},
)
OFFLINE_POOLING = Patch(
    "offline-pooling",
    "batching of prompts to embed or classify",
    When.TRANSFORMERS | When.OFFLINE,
    f"{_ENTRY}.llm:LLM.encode",
    "offline_batch:batching",
    needs={f"{_ENTRY}.llm:LLM.encode": _PROMPTS, f"{_PARAMS}.with_kwargs": ()},
)
DOCUMENT_LIMIT = Patch(
    "document-limit",
    "early stopping at max_tokens_per_doc",
    When.TRANSFORMERS | When.POOLING,
    f"{_SCORING}.utils:_truncate_text_to_tokens|{_SCORING}.io_processor:truncate_text_to_tokens",
    "document_limit:stopping_early",
    reads=("",),
)
SCORING_SCOPES = Patch(
    "scoring-scopes",
    "caching, counting and checking of scored pairs",
    When.TRANSFORMERS | When.POOLING,
    f"{_SCORING}.io_processor:CrossEncoderIOProcessor.render",
    "scoring_scopes:announcing",
    needs={f"{_SCORING}.io_processor:CrossEncoderIOProcessor.render": ("render_params",)},
    outlasts_mismatch=True,
)

PATCHES = tuple(row for row in list(globals().values()) if isinstance(row, Patch))


@dataclass(frozen=True)
class Applied:
    """The rows that have a use, by whether they are on."""

    on: frozenset[Patch]
    off: tuple[Patch, ...]

    def without(self, failed: list[Patch]) -> "Applied":
        """After a check that needed the renderer."""
        return Applied(self.on.difference(failed), (*self.off, *(row for row in failed if row in self.on)))

    def describe(self) -> str:
        """For the start-up line."""
        if self.off:
            return f"; {len(self.on)} patches on, and off: {', '.join(patch.key for patch in self.off)}"
        return f"; all {len(self.on)} patches on" if self.on else ""


def apply_at_registration() -> None:
    """The only rows that act without the flag. They keep vLLM as it would be without this package."""
    is_rust_on_auto = os.environ.get("VLLM_USE_RUST_FRONTEND", "").strip().lower() == "auto"
    _apply(_AT_REGISTRATION if is_rust_on_auto else When.INSTALLED, None, set())


def apply_to_renderer(renderer: type, situation: When) -> Applied:
    """Turn on the rows that have a use for this model, unless vLLM has changed or a setting names them."""
    unwanted, keys = (
        settings.patches_off(),
        [patch.key for patch in PATCHES if patch.when not in _AT_REGISTRATION],
    )
    if unknown := unwanted.difference(keys):
        raise ValueError(f"FASTTOK_PATCHES_OFF names {min(unknown)!r}, which is none of {', '.join(keys)}")
    return _apply(situation, renderer, unwanted)


def turn_off_shortcuts() -> None:
    """After a mismatch."""
    for patch in PATCHES:
        if not patch.outlasts_mismatch:
            patch.turn_off()


def _apply(situation: When, renderer: type | None, unwanted: set[str]) -> Applied:
    useful = [patch for patch in PATCHES if patch.when in situation and patch.fits_this_version()]
    on = frozenset(
        patch for patch in useful if patch.key not in unwanted and _try_to_turn_on(patch, renderer)
    )
    off = tuple(patch for patch in useful if patch not in on)
    for patch in off:
        patch.turn_off()  # an earlier renderer of this process may have turned it on
    return Applied(on, off)


def _try_to_turn_on(patch: Patch, renderer: type | None) -> bool:
    try:
        if (changed := patch.find_change(renderer)) is None:
            patch.turn_on(renderer)
            return True
        reason = f"vLLM's {changed} has changed"
    except Changed as changed_part:
        reason = f"vLLM's {changed_part} has changed"
    except Exception as error:
        reason = f"of {error!r}"
    patch.log_off(reason)
    return False
