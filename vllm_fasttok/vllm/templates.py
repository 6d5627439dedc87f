"""Chat templates, in Jinja's own sandbox, without the repeated work around them.

Much of a long chat's template time goes to `message.role` and the like: the sandbox first fails to find an
attribute, or works out once more that `loop.index` is safe. As much again goes to transformers, which twice
rebuilds the messages out of plain types, asking of every string whether it is a dataclass. The rules and the
verdicts stay the hosts' own.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jinja2
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from transformers.utils import chat_template_utils

from vllm_fasttok.vllm.sources import has_changed

_REBUILDERS = ("_message_objects_to_dicts", "_plain_template_data")  # older versions have neither
_DICT_ATTRIBUTES = frozenset(dir(dict))
_MOST_VERDICTS = 1024


def apply_chat_template(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a tokenizer's apply_chat_template. vLLM always passes it the template's text."""
    if prepare_hosts() and isinstance(template := kwargs.get("chat_template"), str):
        environment = chat_template_utils._compile_jinja_template(template).environment
        if type(environment) is ImmutableSandboxedEnvironment and "getattr" not in vars(environment):
            _skip_repeated_work(environment)
    return method(*args, **kwargs)


@cache
def prepare_hosts() -> bool:
    """False if the code that the arguments below are about has changed."""
    functions = vars(chat_template_utils)
    rebuilders = {name: functions[name] for name in _REBUILDERS if name in functions}
    if (
        jinja2.__version__ != "3.1.6"
        or not hasattr(functions.get("_compile_jinja_template"), "cache_info")  # it keeps the environments
        or any(has_changed(name, function) for name, function in rebuilders.items())
    ):
        return False
    functions.update({name: _plain_types_first(function) for name, function in rebuilders.items()})
    return True


def _plain_types_first(stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    # Both rebuilders keep None and an exact str, and copy an exact list or dict item by item.
    @wraps(stock)
    def rebuild(value: Any) -> Any:
        if type(value) is list:
            return [rebuild(item) for item in value]
        if type(value) is dict and {*map(type, value)} <= {str}:
            return {key: item if type(item) is str else rebuild(item) for key, item in value.items()}
        return value if value is None else stock(value)

    return rebuild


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
