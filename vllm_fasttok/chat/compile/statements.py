"""A whole template, and its statements other than loops and macros."""

from collections.abc import Iterator, Sequence

from jinja2 import nodes

from vllm_fasttok.chat.compile.expressions import Code, as_str
from vllm_fasttok.chat.compile.loops import Loops
from vllm_fasttok.chat.compile.macros import Macros
from vllm_fasttok.chat.compile.output import terms_of
from vllm_fasttok.chat.compile.survey import special_parameters
from vllm_fasttok.chat.errors import Unsupported


class Statements(Loops, Macros):
    has_exact_spans = True
    _is_in_generation = False

    def write_template(self, tree: nodes.Template) -> str:
        with self.block("def run(variables, deadline, spans):"):
            self.line("text = []")
            self.line("depth = 0")
            self.scope.symbols.analyze_node(tree)
            self.open_scope()
            self.body(tree.body)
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

    def body(self, body: Sequence[nodes.Node]) -> None:
        for node in body:
            match node:
                case nodes.Output():
                    for child in node.nodes:
                        self.write(self.fold(child))
                case nodes.If():
                    self._if(node)
                case nodes.For():
                    self.for_loop(node)
                case nodes.Break() | nodes.Continue():
                    self.line(type(node).__name__.lower())
                case nodes.Assign():
                    self._assign(node.target, self.fold(node.node))
                case nodes.AssignBlock():
                    text = self._block_text(node)
                    self.line(f"{self.target(node.target)} = {text}")
                case nodes.FilterBlock():
                    self.write_piece(self._block_text(node))  # as in Jinja, the join refuses other types
                case nodes.With():
                    self._with(node)
                case nodes.Macro():
                    self.macro(node)
                case nodes.CallBlock(call=nodes.Call(node=nodes.ExtensionAttribute())):
                    self._generation(node)
                case _:
                    raise Unsupported(type(node).__name__)

    def _if(self, node: nodes.If) -> None:
        for branch in (node, *node.elif_):
            with self.block(
                f"{'if' if branch is node else 'elif'} {self.condition(self.fold(branch.test))}:"
            ):
                self.body(branch.body)
        if node.else_:
            with self.block("else:"):
                self.body(node.else_)

    def target(self, node: nodes.Node) -> str:
        match node:
            case nodes.Name():
                return self.scope[node.name].code
            case nodes.Tuple():
                return f"({''.join(f'{self.target(item)}, ' for item in node.items)})"
            case nodes.NSRef():
                owner = self.scope[node.name].code
                if node.name not in self.survey.private_namespaces:
                    self.line(f"if not isinstance({owner}, Namespace): give_up()")
                return f"{owner}[{node.attr!r}]"
        raise Unsupported(type(node).__name__)

    def _assign(self, target: nodes.Expr, value: nodes.Expr) -> None:
        place = self.target(target)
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
        scope = self.inner_scope(node)
        with self.new_buffer() as text:
            self.scoped_body(scope, node.body)
        if not node.filter:
            return Code(text, str)
        self.block_text = text
        with self.within(scope):
            return self.value(self.fold(node.filter))

    def _with(self, node: nodes.With) -> None:
        scope = self.inner_scope(node)
        with self.within(scope):
            self.open_scope()
            targets = [self.target(target) for target in node.targets]
        for target, value in zip(targets, node.values, strict=True):
            self.line(f"{target} = {self.value(self.fold(value))}")
        with self.within(scope):
            self.body(node.body)

    def _generation(self, node: nodes.CallBlock) -> None:
        """transformers' {% generation %} writes its body unchanged, and notes where that is."""
        if special_parameters(node):
            raise Unsupported("kwargs or varargs in a generation block")
        is_nested, self._is_in_generation = self._is_in_generation, True
        if is_nested or self.buffer != "text":  # stock's spans then depend on how far its output has come
            self.has_exact_spans = False
            self.scoped_body(self.inner_scope(node), node.body)
        else:
            self.line("span_start = len(text)")
            self.scoped_body(self.inner_scope(node), node.body)
            self.line("if spans is not None: spans.append((span_start, len(text)))")
        self._is_in_generation = is_nested


def _starts_with_field(value: nodes.Add | nodes.Concat, target: nodes.Expr) -> bool:
    first = value.nodes[0] if isinstance(value, nodes.Concat) else terms_of(value)[0]
    return isinstance(target, nodes.NSRef) and first == nodes.Getattr(
        nodes.Name(target.name, "load"), target.attr, "load"
    )
