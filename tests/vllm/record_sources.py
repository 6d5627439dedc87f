"""Add the installed vLLM's digests to known_sources.json: `python -m tests.vllm.record_sources`.

It prints each source that is new. Keep the result only if the arguments beside the patches still hold for
them.
"""

import json

from vllm.renderers.registry import RENDERER_REGISTRY

from vllm_fasttok.vllm.patches.patch import find
from vllm_fasttok.vllm.patches.sources import KNOWN_SOURCES, digest
from vllm_fasttok.vllm.patches.table import PATCHES

if __name__ == "__main__":
    known = json.loads(KNOWN_SOURCES.read_bytes())
    renderer = RENDERER_REGISTRY.load_renderer_cls("hf")
    for patch in PATCHES:
        if not (patch.reads and patch.fits_this_version()):
            continue
        if find(patch.target, renderer) is None:
            print(f"{patch.key}: its target is missing")
            continue
        for name, source in patch.sources(renderer):
            if digest(source) not in known.setdefault(name, []):
                known[name].append(digest(source))
                print(f"{patch.key}: {name}")
    rows = (f"  {json.dumps(name)}: {json.dumps(digests)}" for name, digests in sorted(known.items()))
    KNOWN_SOURCES.write_text("{\n" + ",\n".join(rows) + "\n}\n")
