"""What the pool and its actors say to each other: pickles, each behind its length, on a private Unix socket.

A worker is the object that an actor holds and calls. A slot is an actor's number in the pool; the actor that
replaces a dead one has the same slot.

    actor: its slot
    pool:  (environment, pickled make_worker)
    actor: a reply, once its worker is built
Then, one call at a time:
    pool:  (method, args)
    pool:  CANCEL, perhaps; the call is interrupted, and still gets its one reply
    actor: a reply, which is (result, exception)
"""

import pickle
import struct
from typing import Any

LENGTH = struct.Struct("<Q")
CANCEL = b""
SOCKET = "pool"  # its name in the pool's private folder


class PoolUnavailable(Exception):
    """The pool did not do this call, so the caller does it itself. The message says why."""


def frame(message: bytes) -> bytes:
    """The message behind its length."""
    return LENGTH.pack(len(message)) + message


def pack_reply(result: Any = None, error: BaseException | None = None) -> bytes:
    """A reply that carries a result or an exception, or else says that it could not."""
    try:
        return pickle.dumps((result, _take_apart(error)), pickle.HIGHEST_PROTOCOL)
    except Exception:
        return pack_reply(error=PoolUnavailable("the reply cannot be pickled"))


def unpack_reply(reply: bytes) -> Any:
    """Return the worker's result, or raise its exception."""
    try:
        result, parts = pickle.loads(reply)
        error = _put_together(parts)
    except Exception as failure:
        raise PoolUnavailable("the reply cannot be unpickled") from failure
    if error is not None:
        raise error
    return result


def _take_apart(error: BaseException | None) -> tuple | None:
    # Pickle would drop the cause and call the class with `args`, which suits few custom constructors.
    if error is None:
        return None
    return (type(error), error.args, vars(error), _take_apart(error.__cause__))


def _put_together(parts: tuple | None) -> BaseException | None:
    if parts is None:
        return None
    kind, args, attributes, cause = parts
    error = kind.__new__(kind, *args)
    builtin_base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    builtin_base.__init__(error, *args)
    vars(error).update(attributes)
    error.__cause__ = _put_together(cause)
    return error
