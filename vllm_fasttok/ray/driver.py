"""What a process needs in order to be a Ray driver: the cluster to join, or else a private head.

A private head is a one-node Ray that stays on loopback and keeps all of its files in one temporary folder.
"""

import os
import sys
import tempfile
from pathlib import Path

# Under `uv run`, Ray would upload the working folder, and start each worker with `uv run` in a copy of it.
# Workers on the driver's own machine can simply use its interpreter.
NO_UV_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


def cluster_to_join() -> str | None:
    """The address of the Ray that this process has initialised, else RAY_ADDRESS."""
    if "ray" in sys.modules:
        import ray

        if ray.is_initialized():
            return ray.get_runtime_context().gcs_address
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def private_folder() -> "tempfile.TemporaryDirectory[str]":
    """A folder that only this user can enter, with a path short enough for Ray's sockets."""
    # A socket's path may have 107 bytes, and this folder and Ray add 81 of them.
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= 26 else "/tmp"
    return tempfile.TemporaryDirectory(prefix="fasttok-", dir=parent, ignore_cleanup_errors=True)


def private_head_environment(home: Path) -> dict[str, str]:
    """The environment for a Ray head that stays on loopback and keeps its token in `home`."""
    # Without this file a head asks the clouds' metadata addresses where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    return {
        **without_ray_settings(),
        **NO_UV_UPLOAD,
        "HOME": str(home),
        "XDG_CACHE_HOME": cache,  # so that downloaded models are still found
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # a full machine is no reason to end small actors
        "RAY_worker_niceness": "0",  # requests wait for the actors, and Ray's default of 15 starves them
    }


def without_ray_settings() -> dict[str, str]:
    """This process's environment, less the variables that configure Ray."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
