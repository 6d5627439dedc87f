"""Makes the iterators in a sampled request fit to be copied.

pydantic validates a field of type Iterable, such as a message's content parts, only as it is read, through an
iterator that can be read once and cannot be pickled. Each is read here, and replaced by another of the same
class that gives the same items, and raises the same error at the same place.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic import BaseModel, TypeAdapter

Outcomes = list[Any]  # an iterator's items, and last the exception for one that is not valid

_as_validator_iterator = TypeAdapter(Iterable[Any]).validate_python
ValidatorIterator: type[Any] = type(_as_validator_iterator(()))


def replay(outcomes: Outcomes, unread: Iterable[Any] = ()) -> Iterable[Any]:
    return _as_validator_iterator(chain(map(_return_or_raise, outcomes), unread))


def read_ahead(value: Any) -> dict[int, Outcomes]:
    """Replaces the iterators at any depth of the value. Gives what each new one holds, by its address."""
    found: dict[int, Outcomes] = {}
    waiting, seen = [value], set()
    while waiting:
        holder = waiting.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, BaseModel):
            waiting.append(vars(holder))
        elif isinstance(holder, list | tuple):
            waiting += holder
        elif isinstance(holder, dict):  # an iterator is always the value of a field
            for key, item in holder.items():
                if type(item) is ValidatorIterator:
                    outcomes = _read(item)
                    holder[key] = replay(outcomes, unread=item)
                    found[id(holder[key])] = outcomes
                    waiting.append(outcomes)
                else:
                    waiting.append(item)
    return found


def _read(iterator: Iterator[Any]) -> Outcomes:
    """Stops at the first error, as vLLM does."""
    outcomes: Outcomes = []
    try:
        while True:
            outcomes.append(next(iterator))
    except StopIteration:
        return outcomes
    except Exception as error:
        return [*outcomes, error]


def _return_or_raise(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
