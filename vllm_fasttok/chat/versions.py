"""Whether Jinja and transformers are versions whose code the shortcuts were checked against."""

import hashlib
import inspect
from functools import cache

from transformers import PreTrainedTokenizerBase
from transformers.utils import chat_template_utils

_JINJA = "3.1.6"
_HELPERS = (
    "_alias_reasoning_fields",
    "_cached_compile_jinja_template",
    "_compile_jinja_template",
    "_message_objects_to_dicts",
    "_normalize_chat_messages",
    "_plain_template_data",
    "_render_with_assistant_indices",
    "render_jinja_template",
)
# What `digest` gives, with the first version of transformers to give it. The last is 5.27.1's too.
_KNOWN_DIGESTS = {
    "31e498ee8bee": "5.16.1",
    "8e7459fe93f1": "5.20.0",
    "6bd5803454ae": "5.21.0",
    "fc4cf4e72e72": "5.22.2",
    "6bbaada6a447": "5.23.0",
    "b811361b8e3f": "5.24.0",
    "2a780dc83e2f": "5.25.1",
}


def digest() -> str:
    """Of the source of apply_chat_template and its helpers."""
    helpers = vars(chat_template_utils)
    functions = [PreTrainedTokenizerBase.apply_chat_template]
    functions += [helpers[name] for name in _HELPERS if name in helpers]
    # A function's code shows a wrapper that was put in its place, which getsource would look through.
    sources = [inspect.getsource(getattr(function, "__code__", function)) for function in functions]
    sources.append(repr(helpers.get("_REASONING_FIELDS")))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:12]


@cache
def unknown_library() -> str | None:
    """The name of the library that is not as known, if one is not."""
    if getattr(chat_template_utils.jinja2, "__version__", None) != _JINJA:  # it is None if not installed
        return "Jinja"
    try:
        return None if digest() in _KNOWN_DIGESTS else "transformers"
    except (OSError, TypeError):  # there is no source
        return "transformers"
