"""Jinja's corners and its sandbox: each template gives stock's text or error."""

import logging
import re

import pytest
from jinja2.exceptions import SecurityError

from tests.chat.support import Raised, compare, compare_compiled, tokenizers
from vllm_fasttok.chat import why_not_compiled
from vllm_fasttok.chat.compile.statements import Statements
from vllm_fasttok.chat.compile.survey import Survey
from vllm_fasttok.chat.templates import _runtime

CHAT = [
    {"role": "system", "content": " a<b ", "items": 1, "_x": 2},
    {"role": "user", "content": [{"type": "text", "text": "c"}]},
    {"role": "assistant", "content": "d"},
]
NS = "{% set ns = namespace(n=0, text='') %}"

RENDERED = {
    "an assignment ends with its iteration": "{% for m in messages %}{{ x }}{% set x = m.role %}{% endfor %}",
    "a later assignment hides an input": "{% for m in messages %}{{ given }}{% endfor %}{% set given = 1 %}",
    "a folded read still counts": "{{ false and given }}{% for m in [1] %}{{ given }}{% endfor %}"
    "{% set given = 1 %}",
    "continue leads to else": "{% for m in messages %}{% continue %}{% else %}none{% endfor %}",
    "a filter sees the body's changes": NS
    + "{% for m in messages if ns.n < 2 %}{% set ns.n = ns.n + 1 %}{{ loop.last }}{% endfor %}",
    "an iterator is read once": "{% set it = messages|map(attribute='role') %}"
    "{% for r in it %}{{ loop.last }}{% break %}{% endfor %}{{ it|list }}",
    "loop as a value": "{% for m in messages %}{{ loop }}{{ loop.cycle(1, 2) }}{{ loop.previtem }}"
    "{% endfor %}",
    "Markup escapes what is added": "{{ '<' + messages[0].content|safe + messages[0].content }}",
    "Markup in a field": NS + "{% set ns.text = ns.text + '<' + '>'|safe + given %}{{ ns.text }}",
    "a field that is still in use": NS
    + "{% set ns.text = ns.text ~ given %}{% set old = ns.text %}{% set ns.text = ns.text + '!' %}{{ old }}",
    "a list in a field": "{% set ns = namespace(all=messages) %}"
    "{% set ns.all = ns.all + messages %}{{ messages }}",
    "a namespace as a value": NS + "{% macro f(x) %}{% set x.n = 5 %}{% endmacro %}{{ f(ns) }}{{ ns }}",
    "a method comes before an item": "{{ messages[0].items is callable }}{{ messages[0]['items'] }}",
    "an item with an underscore": "{{ messages[0]._x }}{{ messages[0].__len__ }}",
    "undefined is no default": "{% macro f(a=1, b=a, c=c) %}{{ a }},{{ b }},{{ c }}{% endmacro %}"
    "{{ f(x) }}{{ f() }}",
    "a macro as a value": "{% macro f(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f }}"
    "{{ f(1, 2, b=3) }}",
    "recursion": "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
    "a negative base": "{{ (-2) ** messages[0]._x }}",
    "formats": "{{ '{}{{{a}'.format(given, a=x) }}{{ '{0.role:>9}'.format(messages[0]) }}{{ '%s' % given }}",
    "keywords": "{{ dict(messages[2], _order=1, **{'class': 2}) }}",
    "blocks": "{% set x | upper %}a{% endset %}{% filter e %}{{ x }}<{% endfilter %}"
    "{% with x = 1 %}{{ x }}{% endwith %}",
    "an unknown filter that is not reached": "{% if x %}{{ x|from_json }}{% endif %}",
}
UNSAFE = [
    "messages.append(1)",
    "messages.pop()",
    "messages[0].update(a=1)",
    "messages[0]['clear']()",
    "(messages[0]|attr('pop'))('role')",
    "([messages]|map(attribute='clear')|first)()",
    "given.__class__.__mro__",
    "given['__class__'].__name__",
    "'{0.__class__.__name__}'.format(given)",
    "'{a.__class__.__name__}'.format_map({'a': given})",
    "raise_exception.__globals__.keys()",
    "(messages|map('string')).gi_frame.f_globals",
    "ns.__class__.__name__",
    "ns._Namespace__attrs.keys()",
    "f.__call__.__globals__",
    "f._func()",
    "loop._iterable.pop()",
]
UNKNOWN = [
    "{% for m in messages recursive %}{{ m.role }}{% endfor %}",
    "{% macro f() %}{{ caller() }}{% endmacro %}{% call f() %}secret{% endcall %}",
    "{% block secret %}a{% endblock %}",
    "{% autoescape true %}{{ given }}{% endautoescape %}",
    "{% include 'secret' %}",
    "{% set ﬁ = 1 %}{{ fi }}",
    "{{ self }}",
    "{% macro f(self) %}{% endmacro %}{{ f(self=1) }}",
    NS
    + "{% for a in [1] %}{% for m in messages if a %}{% set ns.n = loop %}{% break %}{% endfor %}{% endfor %}"
    "{% for b in [0] %}{% set a = b %}{{ ns.n|list }}{% endfor %}",
    "{{ given|default(1e999) }}",
    "{% break %}",
    "{{ given|secret }}",
    "{% if secret",
    "{% for m in messages %}" * 30 + "{% endfor %}" * 30,
]


@pytest.mark.parametrize("case", RENDERED)
def test_corners(case):
    assert isinstance(compare_compiled(RENDERED[case], conversation=CHAT, given="<g>"), str)


@pytest.mark.parametrize("expression", UNSAFE)
def test_the_sandbox_refuses(expression):
    template = (
        f"{NS}{{% macro f() %}}{{% endmacro %}}{{% for m in [1] %}}{{{{ {expression} }}}}{{% endfor %}}"
    )
    assert why_not_compiled(template) is None
    assert compare_compiled(template, conversation=CHAT, given="g").kind is SecurityError


@pytest.mark.parametrize(
    "template",
    [
        "{{ range(100001)|length }}",
        "{% macro f(n) %}{{ f(n - 1) if n }}{% endmacro %}{{ f(400) }}",
        "{% set m = messages[0] %}{% set m.role = 1 %}",
        "{{ messages[1].content|indent }}",
        "{{ x.y }}",
        "{{ 'a' + none }}",
    ],
)
def test_other_refusals(template):
    assert isinstance(compare_compiled(template, conversation=CHAT), Raised)


@pytest.mark.parametrize(
    "template",
    [
        "{{ dict.update(messages[0], role=1) }}{{ messages[0] }}",
        "{% set m = messages[0] %}{% set m.role %}x{% endset %}{{ messages }}",
        "{% set ns = namespace(_a=1) %}{% set ns._b = 2 %}{{ ns._a }}",
        "{{ messages[0] is sameas(messages[1]) }}{{ x is sameas(y) }}",
        "{% if given %}{% set other = namespace(role=1) %}{% endif %}{{ other.role }}",
    ],
)
def test_what_depends_on_transformers_version_or_copies(template):
    assert why_not_compiled(template) is None
    compare(template, conversation=[CHAT[0], CHAT[0]], other=CHAT[2])


def test_inputs_hide_globals():
    assert isinstance(compare_compiled(NS, conversation=CHAT, namespace=1), Raised)
    assert compare_compiled("{{ range }}{{ dict }}", conversation=CHAT, range=1, dict=2) == "12"


@pytest.mark.parametrize("template", UNKNOWN)
def test_unknown_constructs_stay_on_jinja_with_one_log_line(template, caplog):
    with caplog.at_level(logging.WARNING, "vllm_fasttok"):
        for _ in range(2):
            compare(template, conversation=CHAT, given="<")
    assert why_not_compiled(template)
    assert len(caplog.records) == 1
    assert "secret" not in caplog.text


def test_a_templates_text_reaches_the_code_only_as_string_constants():
    template = r"""{% macro own1(own2, own3="'\"\\\n own4") %}{{ own2.own5 ~ own3['own6\')'] }}{% endmacro %}
        {% set own7 = namespace(own8=1) %}''' own9 \
        {% for own10 in messages %}{{ own1(own2=own10) }}{{ own7.own8 }}{{ dict(own11=own12) }}{% endfor %}"""
    tree = _runtime().stock.parse(template)
    code = Statements(_runtime(), Survey(tree, {})).write_template(tree)
    assert not re.search(r"own\d", " ".join(identifiers(compile(code, "", "exec"))))
    assert "own9" in compare_compiled(template, conversation=CHAT)


def identifiers(code):
    yield from (code.co_name, *code.co_names, *code.co_varnames, *code.co_cellvars)
    for constant in code.co_consts:
        if hasattr(constant, "co_names"):
            yield from identifiers(constant)


def test_a_render_leaves_nothing_for_the_next():
    template = NS + "{% set ns.text = ns.text ~ given %}{% set all = [] + [given] %}{{ ns.text }}{{ all }}"
    render = tokenizers()[1].apply_chat_template
    texts = [render(CHAT, chat_template=template, tokenize=False, given=given) for given in "ab"]
    assert texts == ["a['a']", "b['b']"]
