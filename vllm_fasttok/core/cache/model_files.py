"""What decides the pipeline that transformers loads for a name, found without importing transformers.

That is the name itself, which picks the class for some models, the arguments, and the files. A folder's files
are all those that may matter, so that one that appears later changes the digest too. A hub name stands for
the folder of its commit in the hub's own cache. What cannot be pinned down in this way has no digest.
"""

import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3

from vllm_fasttok.core._glue import is_plain
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.core.tekken import tekkenizer_of

_MAY_MATTER = re.compile(
    r"tokenizer|_tokens|tiktoken|tekken|vocab|merges|config.*\.json|^params\.json|\.model\b|\.(spm|jinja)$",
    re.IGNORECASE,
)
_LARGEST_FILE = 256 << 20  # a larger one is likely data, and would take too long at every start
_COMMIT = re.compile(r"[0-9a-f]{40}")
_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")
_WITHOUT_EFFECT = ("token", "proxies")  # they only open the way to the hub
_REGEX_FIX = "fix_mistral_regex"  # online, its effect depends on the model's tags, which no commit pins


class _File(NamedTuple):
    digest: bytes | None  # None for a folder or a broken link
    stamp: tuple[int, int]  # changes with any write, even if that is undone


class ModelFiles:
    """The state of a model's files before it is loaded."""

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        self._name, self._kwargs = name, kwargs
        self._is_on_hub = not os.path.exists(name)
        self._hub_commit = _ask_hub(name, kwargs) if self._is_on_hub else None
        self._folder = self._find_folder()
        self._files = self._read_files()

    @classmethod
    def of(cls, name: str | Path, kwargs: dict[str, Any]) -> "ModelFiles | None":
        plain = {
            key: os.fspath(each) if isinstance(each, os.PathLike) else each for key, each in kwargs.items()
        }
        plain = {key: value for key, value in plain.items() if key not in _WITHOUT_EFFECT}
        if not is_plain(plain) or kwargs.get("force_download") or kwargs.get("gguf_file"):
            return None
        if _paths_among(plain.values()) or _has_registered_classes():
            return None
        try:
            return cls(str(name), kwargs | plain)
        except Exception:  # transformers meets the same trouble, and reports it
            return None

    def digest(self) -> bytes | None:
        if self._folder is None:
            return None
        arguments = {key: value for key, value in self._kwargs.items() if key not in _WITHOUT_EFFECT}
        contents = [(os.path.relpath(path, self._folder), file.digest) for path, file in self._files.items()]
        return digest_of(
            "pretrained", ascii((self._name, self._is_on_hub, arguments, self._hub_commit, contents))
        )

    def digest_after(self, tokenizer: Any) -> bytes | None:
        """The digest, if transformers has just made this tokenizer from nothing but what that covers.

        The hub's files may have been downloaded meanwhile, and only then do they count as they are now.
        """
        folder, files = self._folder, self._files
        try:
            self._folder = self._find_folder()
            self._files = self._read_files()
            settings = self._read_json("tokenizer_config.json")
            names_code = "auto_map" in settings or "auto_map" in self._read_json("config.json")
        except (OSError, ValueError):
            return None
        if self._hub_commit:
            is_stable = folder in (None, self._folder) and files.items() <= self._files.items()
            is_stable &= _REGEX_FIX not in {*self._kwargs, *settings}
        else:
            is_stable = (folder, files) == (self._folder, self._files)
        has_foreign_code = not type(tokenizer).__module__.startswith("transformers.") or (
            names_code and "transformers_modules" in sys.modules
        )
        if (
            not is_stable
            or has_foreign_code
            or _has_registered_classes()
            or not self._covers(tokenizer, settings)
        ):
            return None
        return self.digest()

    def _has_read(self, path: str | os.PathLike[str]) -> bool:
        return os.path.realpath(path) in {
            os.path.realpath(each) for each, file in self._files.items() if file.digest
        }

    def _covers(self, tokenizer: Any, settings: dict[str, Any]) -> bool:
        """Whether its class looks for no other files, and its settings lead to none."""
        names = [
            *getattr(tokenizer, "vocab_files_names", {}).values(),
            *settings.get("fast_tokenizer_files", ()),
        ]
        paths = _paths_among([*getattr(tokenizer, "init_kwargs", {}).values(), *settings.values()])
        if tekkenizer := tekkenizer_of(tokenizer):
            paths.append(tekkenizer.file_path)
        return all(_MAY_MATTER.search(name) and os.sep not in name for name in names) and all(
            map(self._has_read, paths)
        )

    def _find_folder(self) -> Path | None:
        """None if the hub's cache does not yet lead to the commit that the hub has named."""
        if not self._is_on_hub:
            return Path(self._name)
        from huggingface_hub import constants

        cache = Path(self._kwargs.get("cache_dir") or constants.HF_HUB_CACHE).expanduser()
        repository = cache / f"models--{self._name.replace('/', '--')}"
        commit = self._kwargs.get("revision") or "main"
        if not _COMMIT.fullmatch(commit):
            reference = repository / "refs" / commit
            commit = reference.read_text().strip() if reference.is_file() else None
        return repository / "snapshots" / commit if commit and self._hub_commit in (None, commit) else None

    def _read_files(self) -> dict[str, _File]:
        """In the order of the listing, since transformers takes the first of several vocabularies."""
        files = {}
        for folder in filter(Path.is_dir, self._folders()):
            for name in filter(_MAY_MATTER.search, os.listdir(folder)):
                files[str(folder / name)] = _read_file(folder / name)
        return files

    def _folders(self) -> list[Path]:
        if self._folder is None:
            return []
        return [*dict.fromkeys([self._folder, self._folder / (self._kwargs.get("subfolder") or "")])]

    def _read_json(self, name: str) -> dict[str, Any]:
        paths = [folder / name for folder in self._folders()[-1:]]
        return dict(json.loads(paths[0].read_bytes())) if paths and paths[0].is_file() else {}


def _ask_hub(name: str, kwargs: dict[str, Any]) -> str | None:
    """The commit that the revision stands for, or None where transformers would not go online."""
    from huggingface_hub import constants

    if not _HUB_NAME.fullmatch(name):
        raise ValueError("neither a folder nor a name on the hub")
    if kwargs.get("local_files_only") or constants.HF_HUB_OFFLINE:
        return None
    revision = kwargs.get("revision") or "main"
    if _COMMIT.fullmatch(revision):
        return str(revision)
    from huggingface_hub import HfApi

    timeout = constants.HF_HUB_ETAG_TIMEOUT
    return str(HfApi().model_info(name, revision=revision, token=kwargs.get("token"), timeout=timeout).sha)


def _read_file(path: Path) -> _File:
    if not path.is_file():
        return _File(None, (0, 0))
    status = path.stat()
    stamp = status.st_ino, status.st_ctime_ns
    if status.st_size > _LARGEST_FILE:
        raise OSError(f"{path} is too large")
    hasher = blake3()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 16):  # which stays in the processor's cache
            hasher.update(block)
    return _File(hasher.digest(), stamp)


def _paths_among(values: Iterable[Any]) -> list[str | os.PathLike[str]]:
    return [value for value in values if isinstance(value, str | os.PathLike) and os.path.isfile(value)]


def _has_registered_classes() -> bool:
    """Whether this process has taught transformers classes of its own, which may take over any model."""
    tokenizers = sys.modules.get("transformers.models.auto.tokenization_auto")
    configs = sys.modules.get("transformers.models.auto.configuration_auto")
    try:
        return bool(
            (
                tokenizers
                and (tokenizers.REGISTERED_TOKENIZER_CLASSES or tokenizers.TOKENIZER_MAPPING._extra_content)
            )
            or (configs and configs.CONFIG_MAPPING._extra_content)
        )
    except AttributeError:  # a version that keeps them elsewhere
        return True
