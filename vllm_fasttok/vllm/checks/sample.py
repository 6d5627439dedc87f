"""What is kept of a request for its check, and the calls by which the checker gets stock's result.

vLLM edits messages in place while it prepares them, so the call is pickled before that. Only a request that
the budget has admitted pays for this.
"""

import copy
import copyreg
import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.checks.iterators import ValidatorIterator, read_ahead, replay
from vllm_fasttok.vllm.patches.id_passes import as_array
from vllm_fasttok.vllm.request import Request

_PARTS = ("encoder_prompt", "decoder_prompt")
_MOST_BYTES_A_CHARACTER = 4
_MEDIA = frozenset({"multi_modal_data", "multi_modal_uuids", "prompt_embeds"})

Prompt = dict[str, Any]


class Prepared(NamedTuple):
    """One prompt, before a processor expands its media."""

    text: str | None  # None if it went from messages straight to ids
    ids: NDArray[np.integer]
    has_media: bool = False


@dataclass
class Sample:
    kind: str  # of request, as in the metrics
    call: bytes  # a pickle of the function that gives stock's result, and of its arguments
    is_secret: bool  # salted or private, so its check may leave no trace
    start: float  # by the wall clock, which a template can read
    end: float = 0.0
    ours: list[Prepared] = field(default_factory=list)
    brings_template: bool = False
    is_encoded_by_stock: bool = False

    @property
    def size(self) -> int:
        """A bound on the bytes that it holds."""
        return len(self.call) + sum(
            len(text or "") * _MOST_BYTES_A_CHARACTER + ids.nbytes for text, ids, _ in self.ours
        )


# ---- Results, in the same form on both sides


def prepared_prompts(prompts: Sequence[Prompt], tokenized: Sequence[Prompt]) -> list[Prepared]:
    """From what `tokenize_prompts` took and what it gave."""
    return [
        Prepared(
            before.get("prompt"),
            _copy_of([] if "prompt_embeds" in after else after["prompt_token_ids"]),
            has_media=not _MEDIA.isdisjoint(before),
        )
        for before, after in zip(parts_of(prompts), parts_of(tokenized), strict=True)
    ]


def prepared_harmony(result: Any) -> list[Prepared]:
    """From an engine input, or a chat's messages and engine inputs."""
    inputs = result[1] if isinstance(result, tuple) else [result]
    return [Prepared(None, _copy_of(each["prompt_token_ids"])) for each in inputs]


def prepared_score(result: Any) -> list[Prepared]:
    """From what a cross-encoder's processor renders. The type ids travel as the start of the second text."""
    second_start = (result["params"].extra_kwargs or {}).get("compressed_token_type_ids", 0)
    return [Prepared(None, _copy_of([*result["prompts"]["prompt_token_ids"], second_start]))]


def _copy_of(ids: list[int]) -> NDArray[np.integer]:
    array = as_array(ids)
    return np.array(ids, np.int64) if array is None else array


def parts_of(prompts: Sequence[Any]) -> Iterator[Any]:
    """Each prompt, or for an encoder-decoder model each of its halves."""
    for prompt in prompts:
        if isinstance(prompt, dict) and "encoder_prompt" in prompt:
            yield from filter(None, map(prompt.get, _PARTS))
        else:
            yield prompt


def without_media(prompt: Any) -> Any:
    """A completion's media have no say in the ids of its text. Embeddings become an empty list of ids."""
    if not isinstance(prompt, dict) or "prompt_embeds" in prompt:
        return {"prompt_token_ids": []}
    return {
        key: without_media(value) if key in _PARTS and value else value
        for key, value in prompt.items()
        if key not in _MEDIA
    }


# ---- Stock's ways. They run in the checker, where the renderer has fallen back.


def chat_on_stock(renderer: Any, conversations: Any, chat_params: Any, tok_params: Any) -> list[Prepared]:
    prompts = [renderer.render_messages(messages, chat_params)[1] for messages in conversations]
    return completion_on_stock(renderer, prompts, tok_params)


def completion_on_stock(renderer: Any, prompts: list[Prompt], tok_params: Any) -> list[Prepared]:
    prepared: list[Prepared] = []  # noted in the same place as ours, behind any guard
    with within(Request(prepared=prepared)):
        renderer.tokenize_prompts(prompts, tok_params)
    if not prepared:
        raise LookupError("the renderer noted no ids")
    return prepared


def method_on_stock(
    read: Callable[[Any], list[Prepared]], owner: Any, name: str, args: Any, kwargs: Any
) -> list[Prepared]:
    return read(getattr(owner, name)(*args, **kwargs))


def without(owner: Any, *attributes: str) -> Any:
    """A shallow copy that can be pickled, for `method_on_stock`."""
    twin = copy.copy(owner)
    for name in attributes:
        vars(twin).pop(name, None)
    return twin


# ---- Pickling

inherited: dict[int, Any] = {}  # in the checker: what it has from the server, by address


class CallPickler:
    """Writes only the address of each object that the checker has inherited, such as the renderer."""

    def __init__(self, shared: Sequence[Any]) -> None:
        self._addresses = {*map(id, shared)}
        self._reducers = dict.fromkeys(map(type, shared), self._reduce)

    def dumps(self, call: tuple[Any, ...]) -> bytes:
        try:
            return self._dumps(call, self._reducers)
        except TypeError:  # most calls have no iterator, and are spared the search for one
            outcomes = read_ahead(call)
        replaying = {ValidatorIterator: lambda iterator: (replay, (outcomes[id(iterator)],))}
        return self._dumps(call, self._reducers | replaying)

    def _dumps(self, call: tuple[Any, ...], reducers: dict[type, Any]) -> bytes:
        file = io.BytesIO()
        pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = copyreg.dispatch_table | reducers
        pickler.dump(call)
        return file.getvalue()

    def _reduce(self, shared: Any) -> Any:
        if id(shared) not in self._addresses:
            raise pickle.PicklingError("the checker lacks this object")
        return _inherited_at, (id(shared),)


def _inherited_at(address: int) -> Any:
    return inherited[address]
