"""The vLLM plugin: `--tokenizer-mode fasttok`.

vLLM calls `register` in each of its processes, with or without the flag. Nothing of the tokenizer is loaded
until a model asks for that mode. This file imports no vLLM, so that a pool's actors need none.
"""

from vllm_fasttok.vllm.log import logger


def register() -> None:
    """The `vllm.general_plugins` entry point. It never raises, since that would stop every vLLM."""
    try:
        from vllm_fasttok.vllm import modes
        from vllm_fasttok.vllm.patches.table import apply_at_registration

        apply_at_registration()
        modes.register()
    except Exception as error:
        logger.warning("fasttok: --tokenizer-mode fasttok is not available beside this vLLM: %r", error)
