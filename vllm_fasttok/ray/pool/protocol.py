"""What the pool and its actors say to each other: pickles, each behind its length, on a private Unix socket.

actor: its slot          pool: (environment, pickled make_worker)
actor: a reply           once its worker is built
pool:  (method, args)    actor: a reply, one call at a time
pool:  CANCEL            the running call is interrupted, and still gets its one reply
"""

import pickle
import signal
import struct
from typing import Any

LENGTH = struct.Struct("<Q")
CANCEL = b""
SOCKET = "pool"  # its name in the pool's private folder
STOP = signal.SIGHUP  # ends the driver process; on SIGTERM, Ray prints a stack trace into the server's log
SHUTDOWN_SECONDS = 10  # how long the driver process gets for that before it is killed


class PoolUnavailable(Exception):
    """The pool did not do this call, so the caller does it itself. The message says why."""


def frame(message: bytes) -> bytes:
    return LENGTH.pack(len(message)) + message


def pack_reply(result: Any = None, error: BaseException | None = None) -> bytes:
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
    return None if error is None else (type(error), error.args, vars(error), _take_apart(error.__cause__))


def _put_together(parts: tuple | None) -> BaseException | None:
    if parts is None:
        return None
    kind, args, attributes, cause = parts
    error = kind.__new__(kind, *args)
    next(base for base in kind.__mro__ if base.__module__ == "builtins").__init__(error, *args)
    vars(error).update(attributes)
    error.__cause__ = _put_together(cause)
    return error
