"""Seeded random templates over few names, so that scopes, namespaces, macros and loops meet each other.

Expressions mostly have the type that their place needs, since a template that fails tests little.
"""

from tests.chat.chats import json_value, messages, text

NAMES = ["a", "b", "m", "text", "absent"]
KEYS = ["role", "content", "a", "B", "tool_calls", "type", "nothing", "function"]
ODD_KEYS = ["items", "keys", "get", "pop", "update", "upper", "format", "real", "_x", "__class__", "index"]
STRINGS = [
    "''",
    "'a'",
    "'user'",
    "' x '",
    "'<&>'",
    r"'\n'",
    '"\'"',
    r"'\\'",
    "'é🙂'",
    "'%s'",
    "'{0}'",
    "'role'",
]
OTHER_CONSTANTS = ["none", "true", "false", "1.5", "-1", "[]", "{}", "()", "1e999", "(-2)"]
TESTS = [
    *("defined", "undefined", "none", "true", "false", "string", "mapping", "iterable", "sequence", "number"),
    *("integer", "float", "boolean", "callable", "escaped", "lower", "sameas true", "sameas none"),
]
STRING_FILTERS = [
    *("trim", "trim('a ')", "upper", "lower", "capitalize", "title", "string", "safe", "e", "tojson"),
    *("tojson(indent=2)", "tojson(ensure_ascii=true, sort_keys=true)", "tojson(separators=(',', ':'))"),
    *("tojson(false, number)", "replace('a', 1)", "replace('e', text)", "string|indent(2)", "center(7)"),
]
ANY_FILTERS = [
    *("default('d')", "default(0, true)", "d(a)", "d([], true)", "first", "last", "int", "list", "indent"),
    *("attr('role')", "max", "sum", "dictsort", "items", "reverse", "no_such_filter", "length", "float"),
]
LIST_FILTERS = [
    *("list", "reverse", "select", "reject('string')", "map('string')", "map('trim')", "unique", "batch(2)"),
    *("selectattr('role', 'equalto', 'user')", "rejectattr('role', 'eq', a)", "selectattr('a', 'ne', 1)"),
    *("selectattr('content')", "map(attribute='role')", "map(attribute='a', default=0)", "map('select')"),
    *("map('string')|sort", "select('sameas', a)", "map('safe')"),
]
STRING_METHODS = [
    *("strip()", "lstrip(' a')", "rstrip()", "upper()", "split('e')[0]", "split()[-1:]|join", "title()"),
    *(
        "replace('a', 'b')",
        "replace('e', text)",
        "format(a)",
        "join(words)",
        "zfill(3)",
        "split(sep='e')|join",
    ),
]
LOOP_ATTRIBUTES = [
    "index",
    "index0",
    "first",
    "last",
    "length",
    "revindex",
    "revindex0",
    "previtem",
    "nextitem",
]


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.loops = 0  # around the current statement
        self.can_break = False
        self.macros = []
        # Some templates stay with the common forms, which the compiler treats differently.
        self.oddness = rng.choice([0, 0.01, 0.03, 0.1])

    def pick(self, *choices):
        return self.rng.choice(choices)

    def is_odd(self):
        return self.rng.random() < self.oddness

    def expand(self, pattern, depth):
        """Replaces each «kind» by what the method of that name writes."""
        start, *rest = pattern.split("«")
        for part in rest:
            kind, after = part.split("»")
            kind = "any" if kind in ("string", "number", "sequence", "mapping") and self.is_odd() else kind
            start += getattr(self, kind)(depth - 1) + after
        return start

    def one_of(self, depth, leaves, branches, odd=()):
        if odd and self.is_odd():
            return self.expand(self.rng.choice(odd), depth) if depth > 0 else self.rng.choice(NAMES)
        return self.expand(
            self.rng.choice(branches if depth > 0 and self.rng.random() < 0.7 else leaves), depth
        )

    def name(self, _):
        return self.rng.choice(["ns", "f", "namespace", "range", "dict"] if self.is_odd() else NAMES)

    def space(self, _):
        return self.name(0) if self.is_odd() else self.rng.choice(["ns", "ns", "other"])

    def key(self, _):
        return self.rng.choice(ODD_KEYS if self.is_odd() else KEYS)

    def loop(self, _):
        if not self.loops:
            return "number"
        odd = ["loop", "loop.depth", "loop.cycle(1, 2)", "loop.changed(a)", "loop['index']", "loop.other"]
        return self.rng.choice(odd) if self.is_odd() else f"loop.{self.rng.choice(LOOP_ATTRIBUTES)}"

    def call(self, depth):
        if not self.macros:
            return "text"
        arguments = self.rng.choice(["", "«any»", "«any», «any»", "«any», b=«any»", "b=«any», a=«any»"])
        if self.is_odd():
            arguments = self.pick(
                "1, 2, 3, 4", "1, 2, _c=«any»", "*words", "**{'a': «any»}", "1, a=2", "_loop_vars=1"
            )
        return self.expand(f"{self.rng.choice(self.macros)}({arguments})", depth)

    def string(self, depth):
        filtered = f"(«any»)|{self.rng.choice(STRING_FILTERS)}".replace("(«any»)|tojson", "«data»|tojson")
        branches = [
            *("(«string» + «string»)", "(«string» + «string» + «string»)", "(«any» ~ «any» ~ «string»)"),
            *(f"({filtered})", f"({filtered})", f"((«string»).{self.rng.choice(STRING_METHODS)})", "«call»"),
            *("(«string» if «truth» else «string»)", "(«sequence»|join(', '))", "(«string»)[1:]"),
            *(
                "(«string» * 2)",
                "('%s' % [«any»])",
                "('{}{{{a}'.format(«any», a=«any»))",
                "(«string» or «string»)",
                "(«sequence»|join(«string»))",
            ),
        ]
        return self.one_of(depth, [*STRINGS, "text", "text", "messages[0].role", "«space».text"], branches)

    def number(self, depth):
        operator = self.rng.choice(["+", "-", "+", "-", "*"])
        branches = [
            f"(«number» {operator} «number»)",
            "(«sequence»|list|length)",
            "(«number» % 2)",
            "(-«number»)",
        ]
        leaves = ["0", "1", "2", "-1", "number", "«space».count", "loop.index0" if self.loops else "3"]
        return self.one_of(
            depth, leaves, branches, ["(-2 ** (number % 3))", "(«number» / 2)", "(4 // «number»)"]
        )

    def sequence(self, depth):
        branches = [
            *(f"(«sequence»|{self.rng.choice(LIST_FILTERS)})",) * 4,
            *(
                "[«any», «any»]",
                "(«any»,)",
                "(«sequence»|list)[«number»:]",
                "messages[::-1]",
                "(«string»)[:3]",
            ),
            *(
                "(«mapping»).keys()",
                "(«mapping»).values()",
                "(«mapping»|items)",
                "(«sequence»|list + [«any»])",
            ),
        ]
        return self.one_of(
            depth, ["messages", "words", "range(3)", "[]", "absent", "«space».list", "record"], branches
        )

    def mapping(self, depth):
        branches = [
            "{'a': «any», 'role': «any»}",
            "dict(a=«any», B=1)",
            "{«string»: «any»}",
            "«mapping».copy()",
        ]
        return self.one_of(depth, ["record", "messages[0]", "messages[-1]"], branches)

    def data(self, depth):
        return self.one_of(
            depth, ["record", "words", "text", "messages"], ["(«string»)", "[«number», «data»]"], ["(«any»)"]
        )

    def truth(self, depth):
        branches = [
            *(f"((«any») is {self.pick('', 'not ')}{self.rng.choice(TESTS)})",) * 3,
            *(
                "(«truth» and «truth»)",
                "(«any» or «any»)",
                "(not «any»)",
                "(«any» == «any»)",
                "(«any» != 'a')",
            ),
            *("(«number» < «number» <= «number»)", "(«any» in ['a', 'user'])", "(«string» not in «string»)"),
            *(
                "(«any» in «sequence»)",
                "(«string»).startswith(«string»)",
                "(«any» == none)",
                "(«number» is odd)",
            ),
        ]
        return self.one_of(
            depth, ["«name»", "«loop»", "«space».flag", "true", "(«name» is defined)"], branches
        )

    def any(self, depth):
        branches = [
            *("«string»", "«number»", "«truth»", "«mapping»", "(«sequence»|list)", "(«any» if «truth»)"),
            *("«mapping».«key»", "«mapping»['«key»']", "«mapping».get('«key»')", "(«any» and «any»)"),
            *("(«name» or record).«key»", "(«name» or words)[«number»]", "(«any» or text)['«key»']"),
            *(
                "(«any»|default(«any»))",
                "(«any»|default('d'))",
                "(«any»|default(0, true))",
                "«mapping»[«string»]",
            ),
        ]
        odd = [
            *(f"(«any»|{self.rng.choice(ANY_FILTERS)})", "«sequence»", "«name».«key»", "(«any»)[«any»]"),
            *("(«any»).«key»()", "(«any» + «any»)", "«name»(«any»)", "(«any» is sameas(«any»))", "«space»"),
            *("raise_exception(«string»)", "namespace(a=«any»)", "cycler(1, 2).next()", "range(*[1, 2])"),
            *(
                "(«any»)[1:]",
                "words.append(1)",
                "dict.fromkeys(words)",
                "varargs",
                "kwargs",
                "caller",
                "dict(record, _c=1, **«mapping»)",
            ),
            *(
                "«name».name",
                "namespace(_a=1)._a",
                "joiner()()",
                "(«name» is «name»)",
                "(«any» is no_such_test)",
            ),
        ]
        leaves = ["«name»"] * 6 + ["«loop»"] * 3 + ["«space».a", "«string»", self.rng.choice(OTHER_CONSTANTS)]
        return self.one_of(depth, leaves, branches, odd)

    def body(self, depth):
        return "".join(self.statement(depth) for _ in range(self.rng.randrange(1, 4)))

    def expression_statement(self, _):
        choices = [
            *("{{ «any» }}", "{{ «any» }}", "{{ «string» }}", "x{{ «name» }}\n", "{{ «string» + «string» }}"),
            *(
                "{% set «name» = «any» %}",
                "{% set a, b = «any», «any» %}",
                "{% set text = text + «string» %}",
            ),
            *("{% set «space».a = «any» %}", "{% set «space».flag = «truth» %}", "{{ «loop» }}"),
            *("{% set ns.text = ns.text + «string» + «string» %}", "{% set ns.text = ns.text ~ «any» %}"),
            *("{% set ns.count = ns.count + 1 %}", "{% set ns.list = ns.list + [«any»] %}", "{{ «call» }}"),
            "{% set «space» = namespace(list=[], count=«number», text=«string») %}",
        ]
        if self.can_break:
            choices += ["{% if «truth» %}{% break %}{% endif %}", "{% if «truth» %}{% continue %}{% endif %}"]
        if self.is_odd():
            choices = [
                "{% set words = «sequence» %}",
                "{% set ns.list = «sequence» %}",
                "{% set ns.a, b = 1, 2 %}",
            ]
        return self.expand(self.rng.choice(choices), self.rng.randrange(1, 5))

    def head(self, kind):
        return getattr(self, kind)(self.rng.randrange(3))

    def nested(self, depth, loops, can_break):
        outer = self.loops, self.can_break
        self.loops, self.can_break = loops, can_break
        body = self.body(depth)
        self.loops, self.can_break = outer
        return body

    def for_statement(self, depth):
        if self.rng.random() < 0.2:
            items = self.expand(self.pick("«mapping»|items", "«mapping».items()", "«mapping»|dictsort"), 2)
            header = f"a, b in {items}"
        else:
            header = f"{self.name(0)} in {self.head('sequence')}"
        header += f" if {self.head('truth')}" * (self.rng.random() < 0.3)
        otherwise = "{% else %}" + self.body(depth) if self.rng.random() < 0.2 else ""
        return f"{{% for {header} %}}{self.nested(depth, self.loops + 1, True)}{otherwise}{{% endfor %}}"

    def macro_statement(self, depth):
        name = self.name(0) if self.is_odd() else self.rng.choice("fgh")
        parameters = self.expand(self.pick("a, b", "a, b=1", "a=«any», b=«any»", "b, a=«any», m=none"), 2)
        callable_inside = [macro for macro in self.macros if macro < name]  # no endless recursion
        outer, self.macros = self.macros, callable_inside
        body = self.nested(depth, self.loops, False)
        self.macros = [*outer, name]
        return f"{{% macro {name}({parameters}) %}}{body}{{% endmacro %}}"

    def statement(self, depth):
        kind, macros = self.rng.randrange(20) if depth > 0 else 19, self.macros
        if kind < 2:
            return self.macro_statement(depth - 1)
        if kind < 6:
            result = self.for_statement(depth - 1)
        elif kind < 9:
            rest = self.pick(
                "", "{% else %}«body»", "{% elif a %}«body»", "{% elif b %}«body»{% else %}«body»"
            )
            result = f"{{% if {self.head('truth')} %}}" + self.expand(f"«body»{rest}{{% endif %}}", depth)
        elif kind == 9:
            result = f"{{% generation %}}{self.nested(depth - 1, self.loops, False)}{{% endgeneration %}}"
        elif kind == 10:
            pattern = self.pick(
                "{% set «name» %}«body»{% endset %}",
                "{% set «name» | trim | upper %}«body»{% endset %}",
                "{% set «space».text %}«body»{% endset %}",
                "{% filter replace('a', b) | e %}«body»{% endfilter %}",
                "{% with a = b, b = a %}«body»{% endwith %}",
            )
            result = self.expand(pattern, depth)
        else:
            return self.expression_statement(depth)
        self.macros = self.macros if self.is_odd() else macros
        return result


def random_template(rng):
    start = "".join(f"{{% set {name} = namespace(text='', count=0, list=[]) %}}" for name in ("ns", "other"))
    writer = Writer(rng)
    body = "".join(writer.statement(rng.randrange(1, 4)) for _ in range(rng.randrange(1, 5)))
    return start + body + "|{{ ns.text }}{{ ns.a }}{{ a }}"


def random_variables(rng):
    variables = {
        "conversation": messages(rng, has_calls=True)[:4],
        "text": text(rng),
        "number": rng.randrange(4),
        "words": [text(rng) for _ in range(rng.randrange(4))],
        "record": {key: json_value(rng) for key in rng.sample([*KEYS, "items", "_x"], 3)},
    }
    return variables | {name: json_value(rng) for name in ("a", "b", "m") if rng.random() < 0.6}
