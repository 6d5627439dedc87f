"""One row of the table of patches: how it finds its target, notices a change in vLLM, and is put in place.

A path names a part of vLLM as "module:name" or "module:Class.name", with "renderer" in place of the module
for a member of the model's renderer class. Where versions differ, "|" separates the paths to try in turn.
"""

import enum
import inspect
import logging
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from vllm_fasttok.vllm.log import log_once
from vllm_fasttok.vllm.patches.sources import is_known


class Changed(Exception):
    """Raised by a wrapper whose own probe finds a change in the part of vLLM that the message names."""


class When(enum.Flag):
    """What must hold for a patch to have a use."""

    INSTALLED = enum.auto()  # from registration on, with or without the flag
    RUST_ON_AUTO = enum.auto()  # VLLM_USE_RUST_FRONTEND=auto
    ACCELERATED = enum.auto()  # the model is in a fasttok mode, and has a tokenizer
    TRANSFORMERS = enum.auto()  # that tokenizer is one of transformers'
    JINJA = enum.auto()  # chats are rendered by the tokenizer's template
    HARMONY = enum.auto()  # or by the Harmony library, as gpt-oss's are
    TEKKEN = enum.auto()  # or by mistral_common, with a tokenizer on the core
    GENERATING = enum.auto()
    POOLING = enum.auto()  # embedding, classifying or scoring
    PREFIX_CACHING = enum.auto()
    OFFLINE = enum.auto()  # the process has loaded the class LLM, which a server does not


def find(path: str, renderer: type | None = None) -> Any:
    """What vLLM has at a path, or None if it has moved."""
    for choice in path.split("|"):
        module, _, name = choice.partition(":")
        try:
            return getattr(renderer, name) if module == "renderer" else pkgutil.resolve_name(choice)
        except (ImportError, AttributeError):
            continue
    return None


def _name_in(path: str) -> str:
    return path.split("|")[0].replace(":", ".").rpartition(".")[2]


@dataclass(eq=False)
class Patch:
    """The argument for a patch's exactness stands beside its code."""

    key: str  # for FASTTOK_PATCHES_OFF and the start-up line
    name: str  # for the log
    when: When
    target: str  # the path of what it replaces or calls
    # "file:function" in this folder, which makes the replacement out of the target; for a class, a dict of
    # new methods. With none, FastRenderer overrides or calls the target.
    wrapper: str | None = None

    # The guard. Each path in `needs` must exist, and take the parameters that are listed for it.
    needs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # These sources must be ones that were read (sources.py): "" for the target's own, a path, or the name of
    # a global in the target's module. One that a version lacks is passed over, since the others would show
    # it.
    reads: tuple[str, ...] = ()

    is_optional: bool = False  # some supported versions lack the target
    superseded_by: str | None = None  # a version that has this path does the patch's work by itself

    outlasts_mismatch: bool = False  # it has no say in any result, so it stays on after one

    stock: Any = field(default=None, init=False)  # the target, once the patch is on
    _replaced: list[tuple[Any, str, Any]] = field(default_factory=list, init=False)  # owner, name, old value
    _replacement: Any = field(default=None, init=False)
    _path: str = field(default="", init=False)  # the one of the target's paths that this vLLM has

    def fits_this_version(self) -> bool:
        """False if the installed vLLM has no use for the patch, which is no reason for a warning."""
        if self.superseded_by and find(self.superseded_by):
            return False
        return not self.is_optional or find(self.target) is not None

    @property
    def is_in_place(self) -> bool:
        """Whether the replacement stands where the target was."""
        return bool(self._replaced)

    def find_change(self, renderer: type | None) -> str | None:
        """The name of a part of vLLM that is not as this patch expects, if there is one."""
        for path, parameters in {self.target: (), **self.needs}.items():
            found = find(path, renderer)
            if found is None or (parameters and set(parameters) - inspect.signature(found).parameters.keys()):
                return _name_in(path)
        return next((name for name, found in self.sources(renderer) if not is_known(name, found)), None)

    def sources(self, renderer: type | None) -> Iterator[tuple[str, Any]]:
        """The name and the object for each entry of `reads` that this vLLM has."""
        target = inspect.unwrap(find(self.target, renderer))
        neighbours = vars(sys.modules[target.__module__])
        for entry in self.reads:
            path = entry or self.target
            found = find(path, renderer) if ":" in path else neighbours.get(path)
            if found is not None:
                yield _name_in(path), found

    def finds_on(self, instance: Any, attribute: str) -> bool:
        """The guard for what only an instance has."""
        if not hasattr(instance, attribute):
            self.log_off(f"vLLM's {attribute} has changed")
        return hasattr(instance, attribute)

    def log_off(self, reason: str) -> None:
        """One line for each patch that turns itself off."""
        log_once(logging.WARNING, f"{self.name} is off, because {reason}")

    def turn_on(self, renderer: type | None) -> None:
        """Put the replacement wherever vLLM holds the target."""
        if self._replaced:
            return
        self.stock = find(self.target, renderer)
        if self.wrapper is None:
            return
        self._replacement = replacement = pkgutil.resolve_name(f"{__package__}.{self.wrapper}")(self.stock)
        self._path = next(choice for choice in self.target.split("|") if find(choice) is not None)
        if isinstance(replacement, dict):
            changes = [(self.stock, name, method) for name, method in replacement.items()]
        else:
            changes = [(owner, name, replacement) for owner, name in _holders(self._path, self.stock)]
        for owner, name, new in changes:
            self._replaced.append((owner, name, vars(owner).get(name)))
            setattr(owner, name, new)

    def turn_off(self) -> None:
        """Put the target back, also in the modules that have imported the replacement since."""
        for module, name in _holders(self._path, self._replacement) if self._replaced else ():
            if inspect.ismodule(module):
                setattr(module, name, self.stock)
        while self._replaced:
            owner, name, old = self._replaced.pop()
            if old is None:  # it was inherited
                delattr(owner, name)
            else:
                setattr(owner, name, old)


def _holders(path: str, target: Any) -> list[tuple[Any, str]]:
    """A method's class; or a function's module, and each module of its package that has imported it."""
    module, _, qualified_name = path.partition(":")
    owner, _, name = qualified_name.rpartition(".")
    if owner:
        return [(find(f"{module}:{owner}"), name)]
    package = module.partition(".")[0]
    modules = (module for key, module in list(sys.modules.items()) if key.startswith(f"{package}."))
    return [(module, name) for module in modules if vars(module).get(name) is target]
