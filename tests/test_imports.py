"""Imports run one way, in Python and in C."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support import ROOT

# Each part of the package, and those that it may import. The lean API loads `gpu` on request.
BENEATH = {
    "settings": set(),
    "core": {"settings", "gpu"},
    "gpu": {"core"},
    "arrow": {"core"},
    "chat": {"core"},
    "hf": {"core", "chat"},
    "corpus": {"settings", "core", "arrow", "hf"},
    "cli": {"settings", "core", "arrow", "chat", "hf", "corpus"},
    "ray": {"core", "arrow", "hf", "corpus"},
    "vllm": {"settings", "core", "chat", "hf", "ray"},
}


def imported_by(node):
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def python_imports():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("vllm_fasttok/**/*.py")
    }
    return {
        module: {
            f"{source}.{name}" if f"{source}.{name}" in paths else source
            for source, name in imported_by(ast.parse(path.read_text(encoding="utf-8")))
            if source in paths
        }
        for module, path in paths.items()
    }


def test_python_modules_have_no_cycle():
    assert len([*TopologicalSorter(python_imports()).static_order()]) > 50


def test_each_part_imports_only_those_beneath_it():
    for module, imported in python_imports().items():
        for part in module.split(".")[1:2]:
            parts = {name.split(".")[1] for name in imported if "." in name}
            assert parts - {part} <= BENEATH[part], module


def test_c_folders_have_no_cycle():
    includes = {
        folder.name: {
            name
            for path in folder.rglob("*.[ch]")
            for name in re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8"))
        }
        - {folder.name}
        for folder in (ROOT / "native/src").iterdir()
    }
    order = [*TopologicalSorter(includes).static_order()]
    assert order.index("base") < order.index("models") < order.index("encode")
