"""The serving pool's child process: it is Ray's driver, and the head too when there is no cluster to join.

The server is never a driver itself: ray.init changes the environment and the SIGTERM handler, and Ray ends a
driver whose cluster has gone.
"""

import logging
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from vllm_fasttok.ray.pool.protocol import SHUTDOWN_SECONDS, SOCKET, STOP


class FasttokActor:
    """Ray pickles this class by value, since a cluster's workers may not find the package by themselves."""

    def serve(self, search_path: list[str], address: str, slot: int) -> None:
        sys.path[:0] = search_path
        from vllm_fasttok.ray.pool.actor import Actor

        Actor(address).serve(slot)


def _run_actors(folder: Path, size: int, cluster: str) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    head: dict[str, Any] = {
        "num_cpus": 0,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # describing a TPU asks a metadata address
        "include_dashboard": False,
        "object_store_memory": 80 << 20,  # about the least that Ray accepts; nothing is stored
        "_temp_dir": str(folder),
    }
    try:
        ray.init(
            cluster or "local", logging_level=logging.ERROR, log_to_driver=False, **({} if cluster else head)
        )
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        # `serve` never returns, so Ray's retry of it is what brings a restarted actor back to the pool.
        kind: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(FasttokActor)
        actors = [kind.options(scheduling_strategy=here).remote() for _ in range(size)]
        ray.get([actor.serve.remote(sys.path, str(folder / SOCKET), i) for i, actor in enumerate(actors)])
    finally:
        ray.shutdown(wait_for_processes=True)


def _leave_nothing(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _follow(server: int, folder: Path) -> None:
    # Polled, because a pipe would be held open by the server's forked children.
    while os.getppid() == server:
        time.sleep(0.5)
    os.kill(os.getpid(), STOP)
    time.sleep(SHUTDOWN_SECONDS)
    _leave_nothing(folder)


def _main(folder: Path, size: int, server: int, cluster: str) -> None:
    signal.signal(STOP, lambda *_: sys.exit())
    threading.Thread(target=_follow, args=(server, folder), daemon=True).start()
    try:
        _run_actors(folder, size, cluster)
    except Exception as error:
        if os.getppid() == server:
            print(f"fasttok: Ray failed: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        _leave_nothing(folder)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
