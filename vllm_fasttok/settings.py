"""Every environment variable that is a setting, read in one place."""

import math
import os
from contextlib import suppress
from pathlib import Path


def _count(name: str, default: int, least: int = 0) -> int:
    value = os.environ.get(name, "").strip()
    if not value:
        return default
    if not value.isdecimal() or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def simd() -> str | None:
    """The instruction set to force, if any."""
    return os.environ.get("FASTTOK_SIMD") or None


def forced_threads() -> int:
    """FASTTOK_THREADS, or 0 if it is not set."""
    return _count("FASTTOK_THREADS", 0, least=1)


def parallelism() -> bool | None:
    """TOKENIZERS_PARALLELISM as tokenizers reads it, or None if it is not set."""
    value = os.environ.get("TOKENIZERS_PARALLELISM")
    return None if value is None else value.lower() not in ("", "off", "false", "f", "no", "n", "0")


def threads() -> int:
    """The threads that the environment allows one call."""
    return forced_threads() or (1 if parallelism() is False else usable_cores())


def cache_bytes() -> int:
    """The process's budget for word caches."""
    return _count("FASTTOK_CACHE_MB", 44) << 20


def cache_folder() -> Path | None:
    """Where compiled tokenizers are kept, or None if nowhere."""
    if value := os.environ.get("FASTTOK_CACHE_DIR", "").strip():
        is_off = value.lower() in ("off", "0", "false", "no", "none")
        return None if is_off else Path(os.path.expanduser(value))
    homes = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((Path(home, "vllm-fasttok") for home in homes if os.path.isabs(home)), None)


def reuse() -> bool:
    """Whether vLLM may reuse the chat turns that it has seen."""
    return bool(_count("FASTTOK_REUSE", 1))


def sanitize() -> bool:
    """Whether vLLM must encode control tokens in a chat's own text as plain text."""
    return bool(_count("FASTTOK_SANITIZE", 0))


def verify_share() -> float:
    """The share of one core that a server may spend on checking its requests against stock."""
    value = os.environ.get("FASTTOK_VERIFY", "").strip() or "0.01"
    with suppress(ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise ValueError(f"FASTTOK_VERIFY must be a number from 0 to 1, not {value!r}")


def patches_off() -> set[str]:
    """The keys of the patches of vLLM that must stay off."""
    return set(os.environ.get("FASTTOK_PATCHES_OFF", "").replace(",", " ").split())


def ray_actors() -> int:
    """The size of each API server's serving pool."""
    return _count("FASTTOK_RAY_ACTORS", 0)


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores that affinity and every enclosing cgroup's quota allow."""
    cores = len(os.sched_getaffinity(0))
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        path = Path(group.lstrip("/"))
        for folder in (cgroups / controllers / level for level in (path, *path.parents)):
            version1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
            match (_read(folder / "cpu.max") or version1).split():
                case [quota, period] if quota.isdecimal():
                    cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
