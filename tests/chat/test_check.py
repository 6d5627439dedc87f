"""What `vllm-fasttok check` says about a model's chat templates."""

import pytest

from tests.chat.support import new_tokenizer
from vllm_fasttok.chat.templates import Template
from vllm_fasttok.cli import main

COMPILED = "{% for m in messages %}<{{ m.role }}>{{ m.content + '.' }}{% endfor %}"


@pytest.fixture
def check(tmp_path, capsys):
    def run(template, file=""):
        tokenizer = new_tokenizer()
        tokenizer.chat_template = template
        tokenizer.save_pretrained(tmp_path)
        return main(["check", str(tmp_path / file)]), capsys.readouterr().out

    return run


def test_each_template_gets_a_line(check):
    status, out = check({"default": COMPILED, "rag": "{% block a %}{% endblock %}"})
    assert status == 0
    assert "template default: compiled; equals stock's text on 20 built-in chats, and its error on 12" in out
    assert "template rag: not compiled, since the compiler does not take Block" in out


@pytest.mark.parametrize(("template", "file"), [(None, ""), (COMPILED, "tokenizer.json")])
def test_no_template(check, template, file):
    status, out = check(template, file)
    assert status == 0
    assert "template: none" in out


def test_a_difference_fails_and_is_shown(check, monkeypatch):
    text = Template.text
    monkeypatch.setattr(Template, "text", lambda *args: text(*args).replace("<system>", "<other>"))
    status, out = check(COMPILED)
    assert status == 1
    assert "template: compiled, and DIFFERENT on a conversation\n" in out
    assert "fasttok: '<other>" in out
    assert "stock:   '<system>" in out
