"""Messages to text: chat templates, compiled to Python that is specialised for plain data.

Importing this needs no Jinja. The modules that do are imported once `versions` has recognised it.
"""

from vllm_fasttok.chat.budget import OverBudget, time_limit
from vllm_fasttok.chat.versions import unknown_library

__all__ = ["OverBudget", "time_limit", "why_not_compiled"]


def why_not_compiled(source: str) -> str | None:
    """Compiles a template, and returns None, or the reason why it stays on Jinja."""
    if library := unknown_library():
        return f"this version of {library} is not known"
    from vllm_fasttok.chat.templates import template_for

    template = template_for(source)
    return template if isinstance(template, str) else None
