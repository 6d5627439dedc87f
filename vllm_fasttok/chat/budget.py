"""Rendering within a time limit, for callers that must not block, such as an event loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

deadline: ContextVar[float | None] = ContextVar("fasttok_template_deadline", default=None)


class OverBudget(BaseException):
    """A call under `time_limit` could not finish in time. Nothing has changed: repeat it without the limit.

    It is not an Exception, so that the handlers that report a template's errors let it pass.
    """


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within it, `apply_chat_template` renders with compiled code in about this time, or raises OverBudget.

    It also raises that for a template that is not compiled yet, for a chat that fails or needs stock, and
    before any single operation whose cost the size of its input does not bound, such as `center(n)`.
    The clock is read in loops and recursion, so this guards against a request's data. It does not guard
    against a hostile template, which can double a string on every line.
    """
    token = deadline.set(monotonic() + seconds)
    try:
        yield
    finally:
        deadline.reset(token)


def refuse_if_timed() -> None:
    """Comes before any render by Jinja, which nothing could stop."""
    if deadline.get():
        raise OverBudget from None
