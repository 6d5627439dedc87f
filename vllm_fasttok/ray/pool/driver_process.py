"""The serving pool's child process: it is Ray's driver, and the head too when there is no cluster to join.

The server is never a driver itself: ray.init changes the environment and the SIGTERM handler, and Ray ends a
driver whose cluster has gone. This process leads a session of its own, and ends when the server does.
"""

import logging
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from vllm_fasttok.ray.pool import session
from vllm_fasttok.ray.pool.protocol import SOCKET


class FasttokActor:
    """Ray pickles this class by value, since a cluster's workers may not find the package by themselves."""

    def serve(self, search_path: list[str], address: str, slot: int) -> None:
        """Connect to the pool at `address`, and answer its calls until it is gone."""
        sys.path[:0] = search_path
        from vllm_fasttok.ray.pool.actor import Actor

        Actor(address).serve(slot)


def _run_actors(folder: Path, size: int, cluster: str) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    private_head: dict[str, Any] = {
        "address": "local",
        "num_cpus": 0,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # describing a TPU asks a metadata address
        "include_dashboard": False,
        "object_store_memory": 80 << 20,  # about the least that Ray accepts; nothing is stored
        "_temp_dir": str(folder),
    }
    which_ray = {"address": cluster} if cluster else private_head
    ray.init(logging_level=logging.ERROR, log_to_driver=False, **which_ray)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # `serve` never returns, so Ray's retry of it is what brings a restarted actor back to the pool.
    actor_class: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(FasttokActor)
    actors = [actor_class.options(scheduling_strategy=here).remote() for _ in range(size)]
    address = str(folder / SOCKET)
    ray.get([actor.serve.remote(sys.path, address, slot) for slot, actor in enumerate(actors)])


def _leave_nothing(folder: Path) -> None:
    """A private head holds nothing worth a graceful end, and a cluster ends a dead driver's actors."""
    # In a fresh program, since Ray's threads would end this one as soon as the head dies.
    os.execv(sys.executable, [sys.executable, "-I", "-S", session.__file__, str(folder)])


def _end_with_server(server: int, folder: Path) -> None:
    # Polled, because a pipe would be held open by the server's forked children.
    while os.getppid() == server:
        time.sleep(0.5)
    _leave_nothing(folder)


def _main(folder: Path, size: int, server: int, cluster: str) -> None:
    threading.Thread(target=_end_with_server, args=(server, folder), daemon=True).start()
    try:
        _run_actors(folder, size, cluster)
    except Exception as error:
        if os.getppid() == server:
            print(f"fasttok: Ray failed: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        _leave_nothing(folder)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
