"""Macros as Python functions."""

from collections.abc import Sequence

from jinja2 import nodes

from vllm_fasttok.chat.compile.bodies import CHECK_DEADLINE, Bodies, names_in
from vllm_fasttok.chat.compile.scopes import Variable
from vllm_fasttok.chat.compile.survey import special_parameters
from vllm_fasttok.chat.errors import Unsupported

# Jinja spends several frames on a macro's call, and so meets the recursion limit sooner.
_DEEPEST_CALL = 64


class Macros(Bodies):
    def macro(self, node: nodes.Macro) -> None:
        """A Python function binds arguments as Jinja's Macro does. Unless it is private, one wraps it."""
        variable, is_private = self.scope[node.name].code, node.name in self.survey.private_macros
        if not is_private and self.scope.parent:  # it might be called after Jinja has cleared its scope
            raise Unsupported("an inner macro as a value")
        scope, specials = self.inner_scope(node), special_parameters(node)
        for name in specials:
            scope.symbols.declare_parameter(name)
        names = [argument.name for argument in node.args]
        required = len(names) - len(node.defaults)
        signature = []
        for position, name in enumerate([*names, *specials]):
            may_be_missing = position < len(names) and (position >= required or not is_private)
            scope.variables[name] = Variable(self.names.of_parameter(name), may_be_missing=may_be_missing)
            signature.append(f"{scope[name].code}={'MISSING' if may_be_missing else 'UNDEFINED'}")
        with self.block(f"def {variable}({', '.join(signature)}):"), self.within(scope):
            self._macro_body(node, [*[None] * required, *node.defaults])
        if not is_private:
            shape = f"{node.name!r}, {tuple(names)!r}, {'kwargs' in specials}, {'varargs' in specials}"
            self.line(f"{variable} = new_macro({variable}, {shape}, False, False)")

    def _macro_body(self, node: nodes.Macro, defaults: Sequence[nodes.Expr | None]) -> None:
        may_recurse = self._may_call_macro(node)
        if may_recurse:
            self.line("nonlocal depth")
            self.line("depth += 1")
            self.line(f"if depth > {_DEEPEST_CALL}: give_up()")
            self.line(CHECK_DEADLINE)
        self.open_scope()
        for argument, default in zip(node.args, defaults, strict=True):
            parameter = self.scope[argument.name]
            if parameter.may_be_missing:
                value = self.value(self.fold(default)) if default else "UNDEFINED"
                self.line(f"if {parameter.code} is MISSING: {parameter.code} = {value}")
                parameter.may_be_missing = False
        with self.new_buffer() as text:
            self.body(node.body)
        if may_recurse:
            self.line("depth -= 1")
        self.line(f"return {text}")

    def _may_call_macro(self, node: nodes.Node) -> bool:
        if self.survey.macros != self.survey.private_macros:
            return True
        return not self.survey.macros.isdisjoint(names_in(node))
