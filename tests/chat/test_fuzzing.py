"""A short pass of the fuzzer."""

from collections import Counter

from tests.chat.fuzz import fuzz


def test_random_templates_give_stocks_text_or_error():
    ways = sum(map(fuzz, range(200)), Counter())
    assert ways["compiled"] > 0.7 * ways.total()
    assert ways["error"] and ways["jinja"]
