"""Write the C source of the cffi module, taking its declarations from the public headers."""

import re
import sys
from pathlib import Path

from cffi import FFI

INCLUDE = Path(__file__).resolve().parent.parent / "include"


def declarations(header: str, seen: set[str]) -> str:
    """Return the header with our own includes expanded and other preprocessor lines removed."""
    if header in seen:
        return ""
    seen.add(header)
    text = (INCLUDE / header).read_text(encoding="utf-8")
    text = re.sub(r'^#include "(.+)"$', lambda line: declarations(line[1], seen), text, flags=re.MULTILINE)
    return re.sub(r"^#.*$|\bFT_API\b", "", text, flags=re.MULTILINE)


if __name__ == "__main__":
    ffi = FFI()
    ffi.cdef(declarations("fasttok.h", set()))
    ffi.set_source("vllm_fasttok.core._cffi", '#include "fasttok.h"')
    ffi.emit_c_code(sys.argv[1])
