"""vLLM's executors drop context variables, so a call in one of their threads would belong to no request."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any


def carry_scopes_into_threads(renderer: Any) -> None:
    """Make each of the renderer's executors run a job in the scope that submitted it."""
    for executor in vars(renderer).values():
        if isinstance(executor, Executor):
            vars(executor)["submit"] = partial(_submit_in_scope, executor.submit)


def _submit_in_scope(
    submit: Callable[..., Any], job: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    return submit(copy_context().run, job, *args, **kwargs)
