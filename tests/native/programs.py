"""Builds and runs the C programs of native/tests."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import pytest

from tests.support import ROOT


@dataclass(frozen=True)
class Toolchain:
    name: str
    compiler: str
    flags: str
    emulator: tuple[str, ...] = ()
    cmake: tuple[str, ...] = ()


_CHECKED = "-O1 -g -fno-omit-frame-pointer -DFT_SCALE=4"
ADDRESS = Toolchain(
    "address",
    "clang",
    f"{_CHECKED} -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
    " -fno-sanitize-coverage=trace-cmp,stack-depth",
)
THREAD = Toolchain(
    "thread",
    "clang",
    f"{_CHECKED} -fsanitize=thread -fsanitize-coverage=trace-pc",
    cmake=("-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",),  # only our programs define the callback
)
AARCH64 = Toolchain(
    "aarch64",
    "aarch64-linux-gnu-gcc",
    "-O3 -static",
    ("qemu-aarch64",),
    ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"),
)

# New memory is filled with junk, so that a result that depends on it differs.
SANITIZERS = {
    "ASAN_OPTIONS": "max_malloc_fill_size=65536:quarantine_size_mb=32:allocator_release_to_os_interval_ms=-1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1",
}


def require(*tools):
    """Skips the test if a tool is missing, except in CI."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {', '.join(missing)}")


def run(*command, env=None, cwd=None):
    """The command's output. A failure shows the end of it."""
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | (env or {}), cwd=cwd
    )
    assert done.returncode == 0, (
        f"{command[0]} exited with {done.returncode}\n{done.stdout[-6000:]}{done.stderr[-9000:]}"
    )
    return done.stdout + done.stderr


@cache
def build(toolchain, program):
    require("cmake", "ninja", toolchain.compiler, *toolchain.emulator)
    folder = ROOT / "build" / toolchain.name
    settings = [f"-DCMAKE_C_COMPILER={toolchain.compiler}", f"-DCMAKE_C_FLAGS={toolchain.flags}"]
    run(
        "cmake",
        "-S",
        ROOT / "native/tests",
        "-B",
        folder,
        "-GNinja",
        "-DCMAKE_BUILD_TYPE=None",
        *settings,
        *toolchain.cmake,
    )
    run("cmake", "--build", folder, "--target", program, "--", "--quiet")
    return folder / program


def run_program(toolchain, program, *arguments, env=None):
    return run(*toolchain.emulator, build(toolchain, program), *arguments, env=SANITIZERS | (env or {}))
