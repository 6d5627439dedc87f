"""Real tokenizers, chat templates and text from installed packages, for runs without FASTTOK_TEST_DATA.

What needs converting is made on first use and kept in build/test-data. Delete that folder to make it anew.
"""

import ast
import gettext
import json
import random
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

KEPT = Path(__file__).resolve().parent.parent / "build/test-data"

# Each family's file in mistral_common, and its chat template in TRL. The first is a SentencePiece BPE.
TOKENIZERS = {
    "mistral-v1": ("tokenizer.model.v1", "mistral"),
    "mistral-tekken": ("tekken_240718.json", "mistral_nemo"),
}


def package_file(package, path):
    """Without importing the package: scripts/setup installs TRL and Django without their dependencies."""
    return Path(distribution(package).locate_file(f"{package}/{path}"))


def template_folder():
    return package_file("trl", "chat_templates")


def tokenizer_folder(family):
    def convert(folder):
        from transformers import LlamaTokenizer
        from transformers.integrations.mistral import convert_tekken_tokenizer

        name, template = TOKENIZERS[family]
        source = package_file("mistral_common", f"data/{name}")
        folder.mkdir()
        if source.suffix == ".json":
            tokenizer = convert_tekken_tokenizer(str(source))
        else:
            shutil.copy(source, folder.with_name("tokenizer.model"))
            tokenizer = LlamaTokenizer.from_pretrained(folder.parent, add_bos_token=True)
        tokenizer.chat_template = (template_folder() / f"{template}.jinja").read_text(encoding="utf-8")
        tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text('{"model_type": "mistral", "transformers_version": "5.0.0"}')

    return _kept(f"tokenizers/{family}", convert)


def corpus_file(name):
    def write(path):
        texts = [text for text in _CORPORA[name]() if len(text) > 500]
        random.Random(0).shuffle(texts)
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))

    return _kept(f"corpora/{name}.jsonl", write)


def _kept(name, make):
    """Processes that run side by side see the file or folder whole, or not at all."""
    path = KEPT / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            make(Path(scratch, "new"))
            with suppress(OSError):  # another process was quicker with a folder
                Path(scratch, "new").rename(path)
    return path


def _code():
    """Python's standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("*/*.py")]):
        if path.parent.name not in ("test", "encodings", "pydoc_data", "site-packages"):
            yield path.read_text(encoding="utf-8")


def _english():
    """Python's language reference, and the docstrings of each module of its standard library."""
    from pydoc_data.topics import topics

    yield from topics.values()
    for source in _code():
        module = ast.parse(source)
        methods = [node for top in module.body if isinstance(top, ast.ClassDef) for node in top.body]
        named = [node for node in module.body + methods if isinstance(node, ast.ClassDef | ast.FunctionDef)]
        yield "\n\n".join(filter(None, map(ast.get_docstring, [module, *named])))


def _multilingual():
    """Django's messages, in about a hundred languages."""
    for path in sorted(package_file("django", "").rglob("*.mo")):
        if not path.parents[1].name.startswith("en"):
            with path.open("rb") as file:
                messages = gettext.GNUTranslations(file)._catalog
            yield "\n".join(text for key, text in messages.items() if key)  # the empty key has the header


_CORPORA = {"english": _english, "code": _code, "multilingual": _multilingual}
