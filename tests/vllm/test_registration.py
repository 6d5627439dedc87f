"""Without the flag, having the package installed changes nothing."""

import os
import subprocess
import sys

import pytest

from tests.vllm.servers import CHAT_MODEL
from vllm_fasttok.vllm.patches.patch import find


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_without_the_flag_nothing_of_the_tokenizer_is_even_loaded():
    run(f"""
import sys
from vllm.config import VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.renderers.hf import HfRenderer
from vllm.renderers.registry import renderer_from_config

config = VllmConfig(model_config=EngineArgs({CHAT_MODEL!r}, dtype="float32").create_model_config())
renderer = renderer_from_config(config)
assert type(renderer) is HfRenderer and config.model_config.tokenizer_mode == "auto"
parts = {{name.split(".")[1] for name in sys.modules if name.startswith("vllm_fasttok.")}}
assert parts == {{"settings", "vllm"}}, parts

from vllm_fasttok.vllm.patches.table import MODE_CHOICE, PATCHES
assert [patch for patch in PATCHES if patch.stock] == [MODE_CHOICE]
""")


@pytest.mark.parametrize("moved", ["vllm.config.ModelConfig", "vllm.renderers.registry.RENDERER_REGISTRY"])
def test_a_moved_import_stops_nothing(moved, monkeypatch):
    from tests.vllm.renderers import logged
    from vllm_fasttok.vllm import register

    monkeypatch.delattr(moved)
    with logged() as lines:
        register()
    monkeypatch.undo()
    register()
    assert len(lines) == 1 and (" is off" in lines[0] or "is not available" in lines[0])


def test_only_the_flag_takes_the_rust_front_end_away():
    if not find("vllm.entrypoints.launchers.frontend_selection"):
        pytest.skip("this vLLM has no automatic choice of the front end")
    run(
        f"""
from tests.vllm.apps import parse_flags
from vllm.entrypoints.launchers import frontend_selection

frontend_selection.rust_dry_run = lambda args, facts: None  # the binary's own verdict is not in question
for mode, expected in (("auto", "rust"), ("fasttok", "python"), ("hf", "rust")):
    args = parse_flags("--model", {CHAT_MODEL!r}, "--dtype", "float32", "--tokenizer-mode", mode)
    decision = frontend_selection.resolve_frontend(args)
    assert decision.frontend == expected, decision
""",
        VLLM_USE_RUST_FRONTEND="auto",
    )
