"""For each tool or reasoning parser that it makes, vLLM compiles a regex for each special token: Mistral has
a thousand. The result depends only on the model's markup and special tokens, and is never written to, so the
parsers can share it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.vllm.patches.uses import uses

_MOST_KEPT = 16  # a model has a few kinds of markup, such as with and without reasoning


def building_once(stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For _build_drop_info. The key is all that it reads."""
    built: dict[tuple[Any, ...], Any] = {}

    @wraps(stock)
    def build_drop_info(config: Any, tokenizer: Any) -> Any:
        try:
            key = (
                tuple(tokenizer.all_special_tokens),
                tuple(tokenizer.all_special_ids),
                tuple(
                    (each.name, each.pattern, each.is_literal, each.literal) for each in config.terminal_defs
                ),
                frozenset(config.token_id_terminals.values()),
                frozenset(config.terminal_literals),
                frozenset(config.preserve_tokens),
            )
        except (AttributeError, NotImplementedError):
            return stock(config, tokenizer)
        if (info := built.get(key)) is None:
            info = stock(config, tokenizer)
            if len(built) < _MOST_KEPT:
                built[key] = info
        uses["parser-lexers"] += 1
        return info

    return build_drop_info
