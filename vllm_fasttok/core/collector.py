"""Keeps Python's garbage collector out of the way of loading."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # one for each thread that has turned the collector off, and will turn it on


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and little garbage, such as an import or parsing a vocabulary.

    The collector would visit them again and again as their number grows.
    """
    if not gc.isenabled():  # by the user's choice, or for another pause, which may end at any moment
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.pop()


def _resume_in_child() -> None:
    """The thread that would have ended the pause may not exist here."""
    if _pauses:
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
