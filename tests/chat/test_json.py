"""The native tojson equals json.dumps, or declines."""

import itertools
import json
import random
from collections import OrderedDict

import pytest
from markupsafe import Markup

from tests.chat.chats import json_value
from tests.chat.support import Raised, compare_compiled
from vllm_fasttok.chat.runtime import json_style
from vllm_fasttok.core._glue import write_json

OPTIONS = [
    dict(zip(("ensure_ascii", "indent", "separators", "sort_keys"), values, strict=True))
    for values in itertools.product(
        (False, True), (None, 0, -1, 1, 4, "", "\t"), (None, (",", ":"), [" ; ", ""]), (False, True)
    )
]
NUMBERS = [0, -1, 2**63 - 1, -(2**63), -0.0, 0.1, 1e16, 1e-7, 5e-324, 1.7976931348623157e308, 123456789.0]


def assert_equal(value, **options):
    expected = json.dumps(value, **{"ensure_ascii": False} | options)
    actual = write_json(value, json_style(**options))
    assert actual == expected
    assert actual.isascii() == expected.isascii()


def test_random_values_under_every_option():
    rng = random.Random(0)
    fixed = [NUMBERS, [float("nan"), float("inf"), -float("inf")], [[], {}, (), [[]], {"": {}}], None, ""]
    for options in OPTIONS:
        for value in fixed + [json_value(rng, depth=4) for _ in range(30)]:
            assert_equal(value, **options)


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize("end", [0x80, 0x100, 0x10000, 0x110000])
def test_every_character(end, ensure_ascii):
    assert_equal("".join(map(chr, range(end))), ensure_ascii=ensure_ascii)


@pytest.mark.parametrize("filler", ["a", "é", "你", "🙂"])
def test_an_escape_at_every_place_after_narrow_and_wide_text(filler):
    for place, special, before in itertools.product([*range(20), 255, 256, 8190], '"\\\n\x1f\x7f', "aé你"):
        for ensure_ascii in (False, True):
            assert_equal([before, filler * place + special + filler * 9, "é" * 9], ensure_ascii=ensure_ascii)


def test_keys_sort_by_code_point():
    assert_equal(dict.fromkeys(["b", "B", "é", "\uffff", "🙂", "", "ab", "a"], 1), sort_keys=True)


def test_what_only_json_knows_is_declined():
    cycle = []
    cycle.append(cycle)
    for value in (2**63, {1: 2}, {"a": 1, None: 2}, Markup("a"), OrderedDict(), {1}, [b""], cycle):
        for sort_keys in (False, True):
            assert write_json(value, json_style(sort_keys=sort_keys)) is None
    assert write_json(["a" * 2**20] * 64, json_style()) is None


@pytest.mark.parametrize(
    "options",
    [
        *(
            "",
            "indent=true",
            "indent=1.5",
            "indent='é'",
            "indent=100",
            "separators=',:'",
            "separators=[1, 2]",
        ),
        *("separators=[]", "ensure_ascii=1", "sort_keys='yes'", "true, 2, none, true", "other=1", "indent=n"),
    ],
)
def test_a_template_gets_stocks_result_for_any_value_and_option(options):
    template, chat = f"{{{{ value|tojson({options}) }}}}", [{"role": "user"}]
    for value in ("é", {"b": [2**70], "a": "é"}, {2: 1, 1: None}, {"a": 1, 2: 3}):
        compare_compiled(template, conversation=chat, value=value, n=3)
    assert isinstance(compare_compiled(template, conversation=chat), Raised)
