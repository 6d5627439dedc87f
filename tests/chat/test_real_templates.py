"""Real templates, on random chats, give stock's text or error, from compiled code."""

import random

from tests.chat.chats import random_call
from tests.chat.support import Raised, compare, compare_compiled, real_templates
from tests.support import FULL
from vllm_fasttok.chat import why_not_compiled

CHATS = 300 if FULL else 8


def test_text_or_error_equals_stocks():
    templates, compiled, outcomes = real_templates(), 0, []
    for name, template in templates.items():
        rng, is_compiled = random.Random(name), why_not_compiled(template) is None
        compiled += is_compiled
        for _ in range(CHATS):
            if is_compiled:
                outcomes.append(compare_compiled(template, **random_call(rng)))
            else:
                compare(template, **random_call(rng))
    errors = sum(isinstance(result, Raised) for result in outcomes)
    assert compiled >= 0.98 * len(templates)
    assert 0.05 < errors / len(outcomes) < 0.5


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
