"""The guard for each of a renderer's templates. Which tokens are control tokens depends on the template."""

import inspect
from functools import lru_cache
from importlib import import_module
from typing import Any

from jinja2 import TemplateError
from vllm.renderers import ChatParams, hf

from vllm_fasttok.chat.guard import Refused
from vllm_fasttok.chat.guard.encoding import Guard
from vllm_fasttok.chat.guard.template_text import TemplateText
from vllm_fasttok.chat.guard.vocabulary import Vocabulary
from vllm_fasttok.hf.tiktoken.kimi import NativeKimi
from vllm_fasttok.vllm.guard import CannotGuard

# The renderers that have Python in place of a template, and the modules that hold it.
_FORMATTERS = {
    "DeepseekV32Renderer": "vllm.tokenizers.deepseek_v32_encoding",
    "DeepseekV4Renderer": "vllm.tokenizers.deepseek_v4_encoding",
}
_KEPT_TEMPLATES = 32


class Guards:
    """Raises CannotGuard for a renderer or a tokenizer of another kind."""

    def __init__(self, renderer: Any) -> None:
        self._tokenizer, self._model_config = renderer.tokenizer, renderer.model_config
        self._formatter: Guard | None = None
        kind = type(renderer).__name__
        if not (isinstance(renderer, hf.HfRenderer) or kind in _FORMATTERS):
            raise CannotGuard(f"it does not know vLLM's {kind}")
        if not (self._tokenizer.is_fast or isinstance(self._tokenizer, NativeKimi)):
            raise CannotGuard("its tokenizer is written in Python, and may form control tokens in any way")
        self._vocabulary = Vocabulary(self._tokenizer)
        self._placeholders = _placeholders_of(renderer)
        self._for_template = lru_cache(_KEPT_TEMPLATES)(self._for_template)  # type: ignore[method-assign]
        self._for_choice = lru_cache(_KEPT_TEMPLATES, typed=True)(self._for_choice)  # type: ignore[method-assign]
        if kind in _FORMATTERS:
            source = inspect.getsource(import_module(_FORMATTERS[kind]))
            self._formatter = Guard(self._vocabulary, TemplateText.of_python(source), self._placeholders)

    def for_chat(self, params: ChatParams) -> Guard:
        if self._formatter:
            return self._formatter
        arguments = params.get_apply_chat_template_kwargs()
        return self._for_choice(arguments.get("chat_template"), arguments.get("tools") is not None)

    def _for_choice(self, given: str | None, has_tools: bool) -> Guard:
        """vLLM chooses among a model's templates by nothing else."""
        tools: list[Any] | None = [] if has_tools else None
        source = hf.resolve_chat_template(self._tokenizer, given, tools, model_config=self._model_config)
        return self._for_template(source or "")  # without one, vLLM will refuse the chat

    def _for_template(self, source: str) -> Guard:
        try:
            return Guard(self._vocabulary, TemplateText.of_jinja(source), self._placeholders)
        except TemplateError as error:
            raise Refused(f"The chat template is not valid: {error}") from None


def _placeholders_of(renderer: Any) -> str:
    """What vLLM writes in a message for an image and the like, where the template does not."""
    if renderer.mm_processor is None:
        return ""
    from vllm.model_executor.model_loader import get_model_cls  # slow to import

    model = get_model_cls(renderer.model_config)
    placeholders = []
    for modality in renderer.mm_processor.info.supported_mm_limits:
        try:
            placeholders.append(model.get_placeholder_str(modality, 1) or "")
        except ValueError:  # the model takes this kind of media in no chat
            continue
    return "\0".join(placeholders)
