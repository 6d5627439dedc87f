"""The C core's files call each other one way only, and the test builds check its invariants."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.native.programs import ADDRESS, build, require, run
from tests.support import ROOT


@pytest.fixture(scope="module")
def symbols():
    """For each .c file of the core, the symbols that it defines and those that it uses."""
    require("nm")
    folder, found = build(ADDRESS, "parity").parent, {}
    for source in (ROOT / "native/src").rglob("*.c"):
        objects = [*folder.glob(f"core/CMakeFiles/*.dir/{source.relative_to(ROOT)}.o")]
        assert objects, source
        listed = re.findall(
            r"^(\w+) (\w) ", run("nm", "--portability", "--extern-only", *objects), re.MULTILINE
        )
        found[source.relative_to(ROOT / "native/src").as_posix()] = (
            {name for name, kind in listed if kind != "U" and name.startswith("ft_")},
            {name for name, kind in listed if kind == "U"},
        )
    return found


def callees(symbols):
    homes = {name: file for file, (defined, _) in symbols.items() for name in defined}
    return {
        file: {homes[name] for name in used & homes.keys()} - {file} for file, (_, used) in symbols.items()
    }


def test_no_circle_of_calls(symbols):
    graph = callees(symbols)
    order = [*TopologicalSorter(graph).static_order()]
    assert order.index("base/memory.c") < order.index("encode/emit.c") < order.index("encode/batch.c")
    with pytest.raises(CycleError):
        TopologicalSorter(graph | {"encode/tokens.c": {"encode/batch.c"}}).prepare()


def test_assertions_are_compiled_in(symbols):
    for file in "encode/sequence.c", "cache/words.simd.c":
        assert "__assert_fail" in symbols[file][1]
