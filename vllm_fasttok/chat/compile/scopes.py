"""Which Python variable a template's name stands for. Jinja's own analysis decides, quirks included."""

from dataclasses import dataclass, field
from itertools import count

from jinja2 import idtracking

from vllm_fasttok.chat.errors import Unsupported


@dataclass
class Variable:
    code: str
    is_input: bool = False  # it holds what the caller passed, or a global, throughout
    may_be_missing: bool = False  # a macro's parameter, before its default is filled in
    attributes: dict[str, str] = field(default_factory=dict)  # for `loop`, the code of each


class Names:
    """The numbered Python names of one template."""

    def __init__(self) -> None:
        self.inputs: dict[str, str] = {}
        self._parameters: dict[str, str] = {}
        self._numbers = count()

    def new(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def of_input(self, name: str) -> str:
        return self.inputs.setdefault(name, f"input{len(self.inputs)}")

    def of_parameter(self, name: str) -> str:
        """The same in every macro, so that Python can match keyword arguments."""
        return self._parameters.setdefault(name, f"parameter{len(self._parameters)}")


class Scope:
    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.symbols: idtracking.Symbols = idtracking.Symbols(parent.symbols if parent else None)
        self.variables: dict[str, Variable] = {}

    def __getitem__(self, name: str) -> Variable:
        if name in self.variables or not self.parent:
            return self.variables[name]
        return self.parent[name]

    def declare(self, names: Names) -> list[str]:
        """Gives a variable to each of the symbols that has none. Returns the lines that open the scope.

        A name that no enclosing scope knows can only be an input, since the top level's assignments are all
        symbols of the outermost scope. So inputs are looked up once for a render.
        """
        lines = []
        for name, reference in self.symbols.refs.items():
            if not name.isascii():  # in Jinja's code, Python merges names that NFKC makes equal
                raise Unsupported("a name outside ASCII")
            action, _ = self.symbols.loads[reference]
            if action == idtracking.VAR_LOAD_RESOLVE and name not in self.symbols.stores:
                self.variables[name] = Variable(names.of_input(name), is_input=True)
                continue
            variable = self.variables.setdefault(name, Variable(names.new("variable")))
            if action == idtracking.VAR_LOAD_PARAMETER:
                continue
            first_value = "UNDEFINED"
            if action == idtracking.VAR_LOAD_RESOLVE:
                first_value = names.of_input(name)
            elif action == idtracking.VAR_LOAD_ALIAS:
                assert self.parent
                first_value = self.parent[name].code
            lines.append(f"{variable.code} = {first_value}")
        return lines
