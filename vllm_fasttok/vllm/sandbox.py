"""Chat templates, in Jinja's own sandbox, without its repeated work.

Much of a long chat's template time goes to `message.role` and the like: the sandbox first fails to find an
attribute, or works out once more that `loop.index` is safe. Its rules and its verdicts stay its own.
"""

from collections.abc import Callable
from typing import Any

import jinja2
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from transformers.utils import chat_template_utils

_compile = getattr(chat_template_utils, "_compile_jinja_template", None)
# The arguments below are about this version's code, and about an environment that is kept between calls.
IS_KNOWN = jinja2.__version__ == "3.1.6" and hasattr(_compile, "cache_info")

_DICT_ATTRIBUTES = frozenset(dir(dict))
_MOST_VERDICTS = 1024


def apply_chat_template(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a tokenizer's apply_chat_template. vLLM always passes it the template's text."""
    if IS_KNOWN and _compile and isinstance(template := kwargs.get("chat_template"), str):
        environment = _compile(template).environment
        if type(environment) is ImmutableSandboxedEnvironment and "getattr" not in vars(environment):
            _skip_repeated_work(environment)
    return method(*args, **kwargs)


def _skip_repeated_work(environment: Any) -> None:
    stock_getattr, stock_is_safe = environment.getattr, environment.is_safe_attribute
    allowed: set[tuple[type, str]] = set()

    def get_attribute(owner: Any, name: str) -> Any:
        # A plain dict has no attributes but its class's, and for any other name the sandbox tries the item.
        if type(owner) is dict and name not in _DICT_ATTRIBUTES:
            return owner[name] if name in owner else environment.undefined(obj=owner, name=name)
        return stock_getattr(owner, name)

    def is_safe_attribute(owner: Any, name: str, value: Any) -> bool:
        # The verdict depends on the name and on isinstance checks, which for these owners the type decides.
        if (type(owner), name) in allowed:
            return True
        is_safe = stock_is_safe(owner, name, value)
        if (
            is_safe
            and issubclass(type(owner), str | dict | LoopContext | Namespace)
            and len(allowed) < _MOST_VERDICTS
        ):
            allowed.add((type(owner), name))
        return is_safe

    environment.getattr, environment.is_safe_attribute = get_attribute, is_safe_attribute
