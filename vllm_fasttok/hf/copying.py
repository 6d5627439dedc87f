"""Stock tokenizers made from another tokenizer's state, for copies and pickles."""

import copy
from typing import Any, NamedTuple, TypeVar

from transformers import PreTrainedTokenizerBase

T = TypeVar("T")

# Large, and with entries that never change.
_COPIED_SHALLOWLY = {"init_kwargs", "_vocab", "_merges", "_vocab_scores", "encoder", "decoder"}


def copy_tokenizer(tokenizer: T, ready: dict[str, Any]) -> T:
    """A deep copy of the same class, with the attributes in `ready` taken from there."""
    state = vars(tokenizer)
    memo = {id(state[name]): value for name, value in ready.items()}
    memo |= {id(state[name]): copy.copy(state[name]) for name in _COPIED_SHALLOWLY & state.keys()}
    return _with_state(type(tokenizer), copy.deepcopy(state, memo))


class _Wrapped(NamedTuple):
    """Stands for wrap(inner, *others)."""

    wrap: Any
    inner: Any
    others: list[Any]


def stock_recipe(kind: Any, state: dict[str, Any]) -> Any:
    """A stock tokenizer over this state, in a form that is copied and pickled by stock's rules.

    vLLM's wrappers are local classes that reduce to (wrap, (the tokenizer that they wrapped,)). That one
    knows nothing of later changes, so it is given this state too.
    """
    twin = _with_state(kind, state)
    match twin.__reduce__() if kind.__reduce__ is not object.__reduce__ else None:
        case (wrap, (PreTrainedTokenizerBase() as inner, *others)):
            return _Wrapped(wrap, stock_recipe(type(inner), state), others)
    return twin


def rebuild(recipe: Any) -> Any:
    """The tokenizer that a result of `stock_recipe` stands for."""
    return recipe.wrap(rebuild(recipe.inner), *recipe.others) if isinstance(recipe, _Wrapped) else recipe


def _with_state(kind: Any, state: dict[str, Any]) -> Any:
    tokenizer = object.__new__(kind)
    vars(tokenizer).update(state)
    return tokenizer
