"""FASTTOK_SANITIZE=1 in vLLM. chat/guard has the logic; this puts it around a renderer.

It is no row of the table of patches: a patch may turn itself off, and the guard must not. Where vLLM is
not as the guard expects, the server does not start.
"""


class CannotGuard(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"FASTTOK_SANITIZE=1 cannot guard this model, because {reason}")
