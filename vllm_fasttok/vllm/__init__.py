"""The vLLM plugin: `--tokenizer-mode fasttok`.

vLLM calls `register` in each of its processes. Nothing heavier than the mode's name is loaded until a model
asks for that mode, and this file imports no vLLM, so that a pool's actors need none.
"""


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    from vllm_fasttok.vllm import modes

    modes.register()
