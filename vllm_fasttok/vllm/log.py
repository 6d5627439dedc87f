"""The plugin's lines in vLLM's log. None holds users' text."""

import logging
from functools import cache

logger = logging.getLogger("vllm.fasttok")  # vLLM shows only the loggers under its own


@cache
def log_once(level: int, message: str) -> None:
    """Log the message, unless this process has logged it before."""
    logger.log(level, "fasttok: %s", message)
