"""Real templates, on random chats, give stock's text or error, from compiled code."""

import random

from tests.chat.chats import random_call
from tests.chat.support import Raised, compare, compare_compiled, real_templates
from tests.support import FULL
from vllm_fasttok.chat import why_not_compiled

CHATS = 300 if FULL else 8


def test_text_or_error_equals_stocks():
    templates, compiled, rendered, refused = real_templates(), set(), set(), set()
    for name, template in templates.items():
        rng = random.Random(name)
        calls = [random_call(rng) for _ in range(CHATS)]
        if why_not_compiled(template):
            for call in calls:
                compare(template, **call)
            continue
        compiled.add(name)
        for call in calls:
            (refused if isinstance(compare_compiled(template, **call), Raised) else rendered).add(name)
    assert len(compiled) >= 0.98 * len(templates)
    assert len(rendered) > 0.9 * len(templates)  # a few need functions that transformers lacks
    assert len(refused) > 0.5 * len(templates)


def test_assistant_masks_equal_stocks():
    options = {"tokenize": True, "return_assistant_tokens_mask": True, "continue_final_message": False}
    templates = {name: text for name, text in real_templates().items() if "endgeneration" in text}
    from_compiled_code = set()
    for name, template in templates.items():
        rng = random.Random(name)
        for _ in range(CHATS // 4):
            result, used_jinja = compare(template, **random_call(rng) | options)
            if not used_jinja and not isinstance(result, Raised):
                from_compiled_code.add(name)
    assert len(from_compiled_code) > 0.7 * len(templates) > 0
