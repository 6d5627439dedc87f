"""What decides the pipeline that transformers loads for a name, found without importing transformers.

That is the name itself, which picks the class for some models, the arguments, and the files. A folder's files
are all those that may matter, so that one that appears later changes the digest too. A hub name stands for
the folder of its commit in the hub's own cache. What cannot be pinned down in this way has no digest.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3

from vllm_fasttok.core._glue import is_plain
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.core.tekken import tekkenizer_of

logger = logging.getLogger("vllm_fasttok")

_MAY_MATTER = re.compile(
    r"tokenizer|_tokens|tiktoken|tekken|vocab|merges|config.*\.json|^params\.json|\.model\b|\.(spm|jinja)$",
    re.IGNORECASE,
)
_LARGEST_FILE = 256 << 20  # a larger one is likely data, and would take too long at every start
_COMMIT = re.compile(r"[0-9a-f]{40}")
_WITHOUT_EFFECT = ("token", "proxies")  # they only open the way to the hub
_REGEX_FIX = "fix_mistral_regex"  # online, its effect depends on the model's tags, which no commit pins


class _NoDigest(Exception):
    """Its message says what no digest can cover."""


class _File(NamedTuple):
    digest: bytes | None  # None for a folder or a broken link
    stamp: tuple[int, int]  # changes with any write, even if that is undone


class ModelFiles:
    """The state of a model's files before it is loaded."""

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        self._name, self._token = name, kwargs.get("token")
        self._arguments = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in kwargs.items()
            if key not in _WITHOUT_EFFECT
        }
        if not is_plain(self._arguments) or _paths_among(self._arguments.values()):
            raise _NoDigest("an argument that is an object or names a file")
        if kwargs.get("force_download") or kwargs.get("gguf_file") or _has_registered_classes():
            raise _NoDigest("another way of loading")
        self._is_on_hub = not os.path.exists(name)
        self._revision = str(kwargs.get("revision") or "main")
        self._hub_commit = None  # None where transformers would not go online
        if self._is_on_hub and not _is_offline(kwargs):
            self._hub_commit = self._revision if _COMMIT.fullmatch(self._revision) else self._ask_hub()
        self._folder = self._find_folder()
        self._files = self._read_files()

    @classmethod
    def of(cls, name: str | Path, kwargs: dict[str, Any]) -> "ModelFiles | None":
        with _giving_up():
            return cls(str(name), kwargs)
        return None

    def digest(self) -> bytes | None:
        if self._folder is None:
            return None
        contents = [(os.path.relpath(path, self._folder), file.digest) for path, file in self._files.items()]
        state = self._name, self._is_on_hub, self._hub_commit, self._arguments, contents
        return digest_of("pretrained", ascii(state))

    def digest_after(self, tokenizer: Any) -> bytes | None:
        """The digest, if transformers has just made this tokenizer from nothing but what that covers."""
        with _giving_up():
            self._read_again()
            settings = self._read_json("tokenizer_config.json")
            self._check_code(tokenizer, settings)
            self._check_files(tokenizer, settings)
            if self._hub_commit and _REGEX_FIX in {*self._arguments, *settings}:
                raise _NoDigest(_REGEX_FIX)
            if self._hub_commit == self._revision:
                self._ask_hub()  # without the hub, transformers has made do with the files that it had
            return self.digest()
        return None

    def _read_again(self) -> None:
        """The only change that may have happened is a download."""
        folder, files = self._folder, self._files
        self._folder = self._find_folder()
        self._files = self._read_files()
        is_download = (
            self._hub_commit and folder in (None, self._folder) and files.items() <= self._files.items()
        )
        if not is_download and (folder, files) != (self._folder, self._files):
            raise _NoDigest("files that changed while they were loaded")

    def _check_code(self, tokenizer: Any, settings: dict[str, Any]) -> None:
        names_code = "auto_map" in settings or "auto_map" in self._read_json("config.json")
        may_have_run = names_code and "transformers_modules" in sys.modules  # where remote code is imported
        if (
            may_have_run
            or not type(tokenizer).__module__.startswith("transformers.")
            or _has_registered_classes()
        ):
            raise _NoDigest("code from outside transformers")

    def _check_files(self, tokenizer: Any, settings: dict[str, Any]) -> None:
        """Its class must look for no other files, and its settings must lead to none."""
        sought = getattr(tokenizer, "vocab_files_names", {}).values()
        for name in (*sought, *settings.get("fast_tokenizer_files", ())):
            if os.sep in name or not _MAY_MATTER.search(name):
                raise _NoDigest(f"a class that looks for {name}")
        paths = _paths_among([*getattr(tokenizer, "init_kwargs", {}).values(), *settings.values()])
        if tekkenizer := tekkenizer_of(tokenizer):
            paths.append(tekkenizer.file_path)
        if {*map(os.path.realpath, paths)} - {*map(os.path.realpath, self._files)}:
            raise _NoDigest("a setting that names another file")

    def _ask_hub(self) -> str:
        """The commit that the revision stands for."""
        from huggingface_hub import HfApi, constants

        timeout = constants.HF_HUB_ETAG_TIMEOUT
        return str(
            HfApi().model_info(self._name, revision=self._revision, token=self._token, timeout=timeout).sha
        )

    def _find_folder(self) -> Path | None:
        """None if the hub's cache does not yet lead to the commit that the hub has named."""
        if not self._is_on_hub:
            return Path(self._name)
        from huggingface_hub import constants

        cache = Path(self._arguments.get("cache_dir") or constants.HF_HUB_CACHE).expanduser()
        repository = cache / f"models--{self._name.replace('/', '--')}"
        commit = self._revision
        if not _COMMIT.fullmatch(commit):
            reference = repository / "refs" / commit
            commit = reference.read_text().strip() if reference.is_file() else ""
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
        return [*dict.fromkeys([self._folder, self._folder / (self._arguments.get("subfolder") or "")])]

    def _read_json(self, name: str) -> dict[str, Any]:
        paths = [folder / name for folder in self._folders()[-1:]]
        return dict(json.loads(paths[0].read_bytes())) if paths and paths[0].is_file() else {}


@contextmanager
def _giving_up() -> Iterator[None]:
    """For any trouble with the files or the hub: transformers meets it too, and is the one to report it."""
    try:
        yield
    except Exception as reason:
        logger.debug("vllm-fasttok leaves this model's loading to transformers: %r", reason)


def _is_offline(kwargs: dict[str, Any]) -> bool:
    from huggingface_hub import constants

    return bool(kwargs.get("local_files_only") or constants.HF_HUB_OFFLINE)


def _read_file(path: Path) -> _File:
    if not path.is_file():
        return _File(None, (0, 0))
    status = path.stat()
    stamp = status.st_ino, status.st_ctime_ns
    if status.st_size > _LARGEST_FILE:
        raise _NoDigest(f"{path}, which is too large")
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
