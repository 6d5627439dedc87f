"""The serving pool: Ray actors that prepare prompts outside the API server's process."""

from vllm_fasttok.ray.pool.client import ActorPool
from vllm_fasttok.ray.pool.protocol import PoolUnavailable

__all__ = ["ActorPool", "PoolUnavailable"]
