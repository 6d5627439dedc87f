"""Puts the guard in front of a renderer's class, once vLLM is known to go through it."""

import inspect

from vllm.config import ModelConfig

from vllm_fasttok.vllm.guard import CannotGuard
from vllm_fasttok.vllm.guard.renderer import GuardedRenderer, MarkingRenderer
from vllm_fasttok.vllm.guard.side_doors import check_decisions, close_side_doors

# The methods of the guard that each of vLLM's must call.
_STEPS = {
    "render_chat": ("render_messages", "tokenize_prompts", "process_for_engine"),
    "render_chat_async": ("render_messages_async", "tokenize_prompts_async", "process_for_engine_async"),
}


def guarded(renderer_class: type, stock_class: type, model_config: ModelConfig, has_tokenizer: bool) -> type:
    """A subclass of the same name, as the fingerprint has it. `stock_class` is the one beneath ours."""
    for name, steps in _STEPS.items():
        source = inspect.getsource(getattr(stock_class, name))
        if not all(f"self.{step}(" in source for step in steps):
            raise CannotGuard(f"vLLM's {name} has changed")
    close_side_doors()
    check_decisions(model_config)
    needs_marks = has_tokenizer and stock_class.__name__ != "MistralRenderer"
    layers = (GuardedRenderer, MarkingRenderer) if needs_marks else (GuardedRenderer,)
    members = {"__module__": renderer_class.__module__}
    return type(renderer_class.__name__, (*layers, renderer_class), members)
