"""A pytest plugin with the two options by which scripts/test chooses tests. Both combine with -m and -k."""

import inspect
from collections import defaultdict
from importlib.util import find_spec

import pytest


def pytest_addoption(parser):
    parser.addoption("--marked", metavar="MARKER", help="keep only the tests with this marker")
    parser.addoption("--cases", type=int, metavar="N", help="keep N cases of each test, evenly spread")


def pytest_runtest_setup(item):
    """.venv-base has no Triton, and a few tests outside tests/gpu start a process that needs it."""
    if not find_spec("triton") and "TRITON_INTERPRET" in inspect.getsource(item.function):
        pytest.skip("needs Triton, as in .venv-render")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    marker, most = config.getoption("marked"), config.getoption("cases")
    cases = defaultdict(list)
    for item in items:
        if not marker or item.get_closest_marker(marker):
            cases[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for group in cases.values():
        count = min(most or len(group), len(group))
        kept.update(group[i * len(group) // count] for i in range(count))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
