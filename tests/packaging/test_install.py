"""Builds the package as users do, and installs it in clean environments outside the checkout."""

import platform
import re
import sys
import tarfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.native.programs import require, run
from tests.support import FULL, ROOT, folder_of

pytestmark = pytest.mark.skipif(not FULL, reason="needs FASTTOK_TEST_FULL, and a package index")

MAIN_JOB = Path(__file__).with_name("main_job.py")
CLEAN = {"PYTHONPATH": "", "UV_SYSTEM_CERTS": "1"}


def uv(*arguments):
    require("uv")
    return run("uv", *arguments, env=CLEAN)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


def install(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder / "bin"


def test_contents(built):
    with tarfile.open(built["sdist"]) as sdist:
        assert not [name for name in sdist.getnames() if re.search(r"\.(so|pyc)$|/build/", name)]
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = wheel.namelist()
    assert set(run("git", "ls-files", "vllm_fasttok", cwd=ROOT).split()) <= set(names)
    assert sum(name.endswith(".so") for name in names) == 3
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert all(name.startswith("vllm_fasttok") for name in names)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_installs_alone(built, source, tmp_path):
    commands = install(tmp_path, built.get(source, f"git+{ROOT.as_uri()}"))
    run(commands / "python", MAIN_JOB, env=CLEAN, cwd=tmp_path)
    assert "native" in run(commands / "vllm-fasttok", "check", folder_of("gpt2"), env=CLEAN, cwd=tmp_path)


@pytest.mark.vllm
@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
def test_changes_nothing_that_vllm_installed(built):
    plan = uv("pip", "install", "--dry-run", "--python", sys.executable, built["wheel"])
    assert " + vllm-fasttok" in plan
    assert not re.findall(r"^ - (?!vllm-fasttok).*", plan, re.MULTILINE)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_the_audited_wheel_runs_on_older_processors(built, tmp_path):
    require("qemu-x86_64")
    uv("tool", "run", "--with=patchelf", "auditwheel", "repair", "-w", tmp_path, built["wheel"])
    commands = install(tmp_path / "env", next(tmp_path.glob("*manylinux*.whl")))
    for processor, expected in (("Nehalem", "scalar"), ("Haswell", "avx2")):
        printed = run(
            "qemu-x86_64", "-cpu", processor, commands / "python", MAIN_JOB, env=CLEAN, cwd=tmp_path
        )
        assert expected in printed.split()
