"""Jinja's statements as Python's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jinja2 import nodes

from vllm_fasttok.chat.compile.expressions import Code, as_str
from vllm_fasttok.chat.compile.output import Output, terms_of
from vllm_fasttok.chat.compile.scopes import Scope, Variable
from vllm_fasttok.chat.compile.survey import LAZY_FILTERS, WHOLE_LOOP, special_parameters
from vllm_fasttok.chat.errors import Unsupported

# Jinja spends several frames on a macro's call, and so meets the recursion limit sooner.
_DEEPEST_CALL = 64
_CHECK_DEADLINE = "if deadline and clock() > deadline: give_up()"

_COUNTED = {"index0": "{index}", "index": "({index} + 1)", "first": "({index} == 0)"}
_LISTED = {
    "last": "({index} == {last})",
    "length": "({last} + 1)",
    "revindex": "({last} - {index} + 1)",
    "revindex0": "({last} - {index})",
    "previtem": "({items}[{index} - 1] if {index} else UNDEFINED)",
    "nextitem": "({items}[{index} + 1] if {index} < {last} else UNDEFINED)",
}
_LOOP_ATTRIBUTES = _COUNTED | _LISTED


class Statements(Output):
    has_exact_spans = True
    _is_in_generation = False

    def write_template(self, tree: nodes.Template) -> str:
        with self.block("def run(variables, deadline, spans):"):
            self.line("text = []")
            self.line("depth = 0")
            self.scope.symbols.analyze_node(tree)
            self._open()
            self._body(tree.body)
            self.line("return text")
        self.lines[1:1] = (f" {line}" for line in self._reading_of_inputs())
        return "\n".join(self.lines)

    def _reading_of_inputs(self) -> Iterator[str]:
        private = self.survey.private_namespaces
        for name in ["namespace"] * bool(private) + sorted(private.keys() & self.names.inputs):
            yield f"if {name!r} in variables: give_up()"
        defaults = self.runtime.stock.globals
        for name, code in self.names.inputs.items():
            default = self.constant(defaults[name]) if name in defaults else "UNDEFINED"
            yield f"{code} = variables.get({name!r}, {default})"

    def _inner_scope(self, node: nodes.Node, **branch: str) -> Scope:
        scope = Scope(self.scope)
        scope.symbols.analyze_node(node, **branch)
        return scope

    @contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def _open(self) -> None:
        for line in self.scope.declare(self.names):
            self.line(line)

    def _scoped_body(self, scope: Scope, body: Sequence[nodes.Node]) -> None:
        with self._within(scope):
            self._open()
            self._body(body)

    def _body(self, body: Sequence[nodes.Node]) -> None:
        for node in body:
            match node:
                case nodes.Output():
                    for child in node.nodes:
                        self.write(self.fold(child))
                case nodes.If():
                    self._if(node)
                case nodes.For():
                    self._for(node)
                case nodes.Break() | nodes.Continue():
                    self.line(type(node).__name__.lower())
                case nodes.Assign():
                    self._assign(node.target, self.fold(node.node))
                case nodes.AssignBlock():
                    text = self._block_text(node)
                    self.line(f"{self._target(node.target)} = {text}")
                case nodes.FilterBlock():
                    self.write_piece(self._block_text(node))  # as in Jinja, the join refuses other types
                case nodes.With():
                    self._with(node)
                case nodes.Macro():
                    self._macro(node)
                case nodes.CallBlock(call=nodes.Call(node=nodes.ExtensionAttribute())):
                    self._generation(node)
                case _:
                    raise Unsupported(type(node).__name__)

    def _if(self, node: nodes.If) -> None:
        for branch in (node, *node.elif_):
            with self.block(
                f"{'if' if branch is node else 'elif'} {self.condition(self.fold(branch.test))}:"
            ):
                self._body(branch.body)
        if node.else_:
            with self.block("else:"):
                self._body(node.else_)

    def _target(self, node: nodes.Node) -> str:
        match node:
            case nodes.Name():
                return self.scope[node.name].code
            case nodes.Tuple():
                return f"({''.join(f'{self._target(item)}, ' for item in node.items)})"
            case nodes.NSRef():
                owner = self.scope[node.name].code
                if node.name not in self.survey.private_namespaces:
                    self.line(f"if not isinstance({owner}, Namespace): give_up()")
                return f"{owner}[{node.attr!r}]"
        raise Unsupported(type(node).__name__)

    def _assign(self, target: nodes.Expr, value: nodes.Expr) -> None:
        place = self._target(target)
        if isinstance(target, nodes.Name) and self.is_private_namespace(target):
            assert isinstance(value, nodes.Call)
            fields = {keyword.key: self.value(keyword.value).text for keyword in value.kwargs}
            for field in self.survey.private_namespaces[target.name]:
                fields.setdefault(field, "UNDEFINED")
            self.line(f"{place} = {{{', '.join(f'{key!r}: {code}' for key, code in fields.items())}}}")
        elif isinstance(value, nodes.Add | nodes.Concat) and _starts_with_field(value, target):
            self._append_to_field(place, value)
        else:
            self.line(f"{place} = {self.value(value)}")

    def _append_to_field(self, place: str, value: nodes.Add | nodes.Concat) -> None:
        """Templates gather whole prompts by `set ns.text = ns.text + ...`. Python extends a string in place,
        and so in linear time, if a local variable holds the only reference."""
        if isinstance(value, nodes.Concat):
            start, *terms = (as_str(self.value(part)) for part in value.nodes)
        else:
            start, *terms = (self.value(term) for term in terms_of(value))
        if any(term.kind not in (str, None) for term in terms):
            self.line(f"{place} = {' + '.join(term.text for term in (start, *terms))}")
            return
        self.line(f"total = {start}")
        with self.block(f"if {self.store_terms(terms)} and type(total) is str:"):
            self.line(f"{place} = None")
            self.line("total += join(terms)")
        with self.block("else:"):
            self.line("total = add_up((total, *terms))")
        self.line(f"{place} = total")

    def _block_text(self, node: nodes.AssignBlock | nodes.FilterBlock) -> Code:
        scope = self._inner_scope(node)
        with self.new_buffer() as text:
            self._scoped_body(scope, node.body)
        if not node.filter:
            return Code(text, str)
        self.block_text = text
        with self._within(scope):
            return self.value(self.fold(node.filter))

    def _with(self, node: nodes.With) -> None:
        scope = self._inner_scope(node)
        with self._within(scope):
            self._open()
            targets = [self._target(target) for target in node.targets]
        for target, value in zip(targets, node.values, strict=True):
            self.line(f"{target} = {self.value(self.fold(value))}")
        with self._within(scope):
            self._body(node.body)

    def _macro(self, node: nodes.Macro) -> None:
        """A Python function binds arguments as Jinja's Macro does. Unless it is private, one wraps it."""
        variable, is_private = self.scope[node.name].code, node.name in self.survey.private_macros
        if not is_private and self.scope.parent:  # it might be called after Jinja has cleared its scope
            raise Unsupported("an inner macro as a value")
        scope, specials = self._inner_scope(node), special_parameters(node)
        for name in specials:
            scope.symbols.declare_parameter(name)
        names = [argument.name for argument in node.args]
        required = len(names) - len(node.defaults)
        signature = []
        for position, name in enumerate([*names, *specials]):
            may_be_missing = position < len(names) and (position >= required or not is_private)
            scope.variables[name] = Variable(self.names.of_parameter(name), may_be_missing=may_be_missing)
            signature.append(f"{scope[name].code}={'MISSING' if may_be_missing else 'UNDEFINED'}")
        with self.block(f"def {variable}({', '.join(signature)}):"), self._within(scope):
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
            self.line(_CHECK_DEADLINE)
        self._open()
        for argument, default in zip(node.args, defaults, strict=True):
            parameter = self.scope[argument.name]
            if parameter.may_be_missing:
                value = self.value(self.fold(default)) if default else "UNDEFINED"
                self.line(f"if {parameter.code} is MISSING: {parameter.code} = {value}")
                parameter.may_be_missing = False
        with self.new_buffer() as text:
            self._body(node.body)
        if may_recurse:
            self.line("depth -= 1")
        self.line(f"return {text}")

    def _may_call_macro(self, node: nodes.Node) -> bool:
        if self.survey.macros != self.survey.private_macros:
            return True
        return not self.survey.macros.isdisjoint(_names_in(node))

    def _generation(self, node: nodes.CallBlock) -> None:
        """transformers' {% generation %} writes its body unchanged, and notes where that is."""
        if special_parameters(node):
            raise Unsupported("kwargs or varargs in a generation block")
        is_nested, self._is_in_generation = self._is_in_generation, True
        if is_nested or self.buffer != "text":  # stock's spans then depend on how far its output has come
            self.has_exact_spans = False
            self._scoped_body(self._inner_scope(node), node.body)
        else:
            self.line("span_start = len(text)")
            self._scoped_body(self._inner_scope(node), node.body)
            self.line("if spans is not None: spans.append((span_start, len(text)))")
        self._is_in_generation = is_nested

    def _for(self, node: nodes.For) -> None:
        if node.recursive:
            raise Unsupported("a recursive loop")
        used = self.survey.loop_attributes[id(node)]
        if WHOLE_LOOP in used and node.test and self.scope.parent:  # it might outlive the names in its test
            raise Unsupported("an inner filtered loop as a value")
        scope = Scope(self.scope)
        if used:
            scope.symbols.declare_parameter("loop")
        scope.symbols.analyze_node(node, for_branch="body")
        opening = scope.declare(self.names)
        with self._within(scope):
            target = self._target(node.target)
        can_list = self._can_list_items(node)
        items = self.value(self.fold(node.iter)).text
        if node.test:
            items = f"{self._loop_filter(node, node.test)}({items})"

        if not used:
            header = f"for {target} in {items}:"
        elif used <= _COUNTED.keys() or (used <= _LOOP_ATTRIBUTES.keys() and can_list):
            header = self._counting_header(scope["loop"], used, target, items)
        else:
            loop = scope["loop"]
            loop.attributes = {name: f"{loop.code}.{name}" for name in _LOOP_ATTRIBUTES}
            header = f"for {target}, {loop.code} in LoopContext({items}, undefined):"

        needs_else = self.names.new("needs_else")
        if node.else_:
            self.line(f"{needs_else} = True")
        with self.block(header), self._within(scope):
            for line in (_CHECK_DEADLINE, *opening):
                self.line(line)
            self._body(node.body)
            if node.else_:  # as in Jinja, `break` and `continue` skip this
                self.line(f"{needs_else} = False")
        if node.else_:
            with self.block(f"if {needs_else}:"):
                self._scoped_body(self._inner_scope(node, for_branch="else"), node.else_)

    def _counting_header(self, loop: Variable, used: set[str], target: str, items: str) -> str:
        names = {name: self.names.new(name) for name in ("index", "items", "last")}
        loop.attributes = {name: _LOOP_ATTRIBUTES[name].format(**names) for name in used}
        if used & _LISTED.keys():
            self.line(f"{names['items']} = list({items})")
            self.line(f"{names['last']} = len({names['items']}) - 1")
            items = names["items"]
        return f"for {names['index']}, {target} in enumerate({items}):"

    def _can_list_items(self, node: nodes.For) -> bool:
        """Jinja takes each item when it is needed. Taking all at once is the same if that changes no state,
        and reads none that the body could change."""
        if self.survey.keeps_iterators:
            return False
        is_lazy = node.test or (isinstance(node.iter, nodes.Filter) and node.iter.name in LAZY_FILTERS)
        if is_lazy and self.survey.has_stateful_values:
            return False
        stateful_names = {"loop", *self.survey.macros, *self.survey.private_namespaces}
        return not node.test or stateful_names.isdisjoint(_names_in(node.test))

    def _loop_filter(self, node: nodes.For, test: nodes.Node) -> str:
        function = self.names.new("passing")
        with self.block(f"def {function}(items):"), self._within(self._inner_scope(node, for_branch="test")):
            self._open()
            target = self._target(node.target)
            with self.block(f"for {target} in items:"):
                self.line(_CHECK_DEADLINE)
                self.line(f"if {self.condition(self.fold(test))}: yield {target}")
        return function


def _names_in(node: nodes.Node) -> Iterator[str]:
    return (name.name for name in (node, *node.find_all(nodes.Name)) if isinstance(name, nodes.Name))


def _starts_with_field(value: nodes.Add | nodes.Concat, target: nodes.Expr) -> bool:
    first = value.nodes[0] if isinstance(value, nodes.Concat) else terms_of(value)[0]
    return isinstance(target, nodes.NSRef) and first == nodes.Getattr(
        nodes.Name(target.name, "load"), target.attr, "load"
    )
