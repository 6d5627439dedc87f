"""A worker for the pool's tests, and ways to wait for it."""

import os
import time
from pathlib import Path

import numpy as np
import psutil

from vllm_fasttok.ray.pool import ActorPool

HANG_SECONDS = 900  # no test expects anything within a time; this only turns a hang into a failure


class Refusal(ValueError):
    """Like vLLM's errors, it cannot be rebuilt from its args."""

    def __init__(self, *, parameter):
        super().__init__(f"bad {parameter}")
        self.parameter = parameter


class Worker:
    def pid(self):
        return os.getpid()

    def working_folder(self):
        return os.getcwd()

    def variable(self, name):
        return os.environ.get(name)

    def as_array(self, data):
        return np.frombuffer(data, np.uint32)

    def refuse(self):
        raise Refusal(parameter="messages") from KeyError("role")

    def unpicklable(self):
        return lambda: None

    def spin(self, started, release):
        """Hold the actor until the file `release` exists."""
        Path(started).write_text(str(os.getpid()))
        while not Path(release).exists():
            time.sleep(0.01)
        return os.getpid()

    def placement(self):
        import ray

        context = ray.get_runtime_context()
        return context.gcs_address, context.get_node_id(), context.get_assigned_resources()


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def started_pool(size):
    pool = ActorPool(Worker, size)
    pool.start()
    wait_until(lambda: pool.live_actors == size or pool._closed)
    assert pool.ready
    return pool


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
