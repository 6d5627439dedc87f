"""An engine's batch calls on a device, which may answer only after they have matched the core on a probe."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from vllm_fasttok.core import _glue
from vllm_fasttok.core.batch import Batch, hold_offsets, hold_texts
from vllm_fasttok.core.binding import ffi
from vllm_fasttok.core.engine import Engine, Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.threads import choose_threads
from vllm_fasttok.gpu.lanes import INTERPRETED_SIZES, Pool, Sink, Sizes
from vllm_fasttok.gpu.tables import lone_tokens, merge_table, upload_tables

_PROBES = (
    "",
    " Hello, World!  It's 12345.6 o'clock; we'll parseHTTPResponse(x)\r\n\n\t  y = [1, 2] // naïve café\n ",
    "Привет, мир! 今日は、世界。안녕하세요 👩‍🔬 aaaaa =======",
    "这是一个没有标点而且比较长的句子用来检查最宽的队列",
)
_INTERPRETED = triton.knobs.runtime.interpret  # as it was when the kernels were defined


class Tokenizer(Protocol):
    """What this package needs of the lean API's Tokenizer, which imports it."""

    engine: Engine | None

    def describe(self) -> str: ...

    def options(self, add_special_tokens: bool) -> Options: ...


class Encoder:
    """One pipeline on one device, from `encoder_for`. Any thread may use it.

    Of the options it reads only `add_special_tokens` and `split_special_tokens`.
    """

    def __init__(self, engine: Engine, pool: Pool) -> None:
        self._model, self._pool = engine.model, pool
        lone = lone_tokens(self._model)
        self._tables = upload_tables(merge_table(self._model), lone, pool.device)
        torch.get_device_module(pool.device).synchronize(pool.device)  # the lanes' streams read the tables
        self.words: Counter[str] = Counter()
        """How many words were merged on the "device", and how many were left to the "host"."""
        self._probe(engine, [word.decode(errors="ignore") for word in sorted(lone, key=len)[:8]])
        self.words.clear()

    # The texts are read in place, so each call holds on to them until it ends.

    def encode_batch(self, texts: Sequence[str], options: Options) -> Batch:
        """Engine.encode_batch, without pairs."""
        held = hold_texts(texts)
        return self._to_host(_glue.read_texts(held), options)

    def encode_utf8(self, data: Any, offsets: NDArray[np.integer], options: Options) -> Batch:
        """Engine.encode_utf8."""
        held = np.frombuffer(data, np.uint8)
        return self._to_host(_glue.read_slices(held, hold_offsets(offsets)), options)

    def encode_tensors(self, texts: Sequence[str], options: Options) -> tuple[torch.Tensor, torch.Tensor]:
        """The flat int32 ids and the int64 offsets of the rows, left on the device."""
        held = hold_texts(texts)
        return self._to_device(_glue.read_texts(held), options)

    def _to_host(self, texts: Any, options: Options) -> Batch:
        ids, offsets = np.empty(0, np.uint32), [np.zeros(1, np.int64)]

        def take(new_ids: torch.Tensor, ends: torch.Tensor) -> None:
            count = len(ids)
            ids.resize(count + len(new_ids), refcheck=False)  # large arrays grow in place
            torch.from_numpy(ids[count:].view(np.int32)).copy_(new_ids)
            offsets.append(np.add(ends.cpu().numpy(), count, dtype=np.int64))

        self._run(texts, options, take)
        return Batch(ids, np.concatenate(offsets))

    def _to_device(self, texts: Any, options: Options) -> tuple[torch.Tensor, torch.Tensor]:
        device = self._pool.device
        runtime = torch.get_device_module(device)
        callers_stream = runtime.current_stream(device)
        ids = [torch.zeros(0, dtype=torch.int32, device=device)]
        offsets = [torch.zeros(1, dtype=torch.int64, device=device)]
        count = 0

        def take(new_ids: torch.Tensor, ends: torch.Tensor) -> None:
            nonlocal count
            with runtime.stream(callers_stream):
                ids.append(new_ids.clone())
                offsets.append(ends.long() + count)
            runtime.current_stream(device).wait_stream(callers_stream)  # before the lane is written again
            count += len(new_ids)

        self._run(texts, options, take)
        return torch.cat(ids), torch.cat(offsets)

    def _run(self, texts: Any, options: Options, sink: Sink) -> None:
        rows = ffi.from_buffer("ft_text[]", texts)
        flags = bool(options.add_special_tokens), bool(options.split_special_tokens)
        batch = ffi.new("ft_export *", [rows, len(rows), *flags])
        choose_threads()
        self._pool.run(self._model, self._tables, batch, sink, self.words)

    def _probe(self, engine: Engine, words: list[str]) -> None:
        expected = {}
        for text in (*_PROBES, *words):
            try:
                expected[text] = engine.encode(text, Options())
            except Declined:
                continue
        if self.encode_batch(list(expected), Options()).tolist() != list(expected.values()):
            raise RuntimeError(
                f"the kernels on {self._pool.device} give other ids than the CPU for a probe text"
            )


_lock = threading.Lock()
_pools: dict[torch.device, Pool] = {}
_encoders: WeakKeyDictionary[Engine, dict[torch.device, Encoder]] = WeakKeyDictionary()


def encoder_for(tokenizer: Tokenizer, device: str = "cuda") -> Encoder:
    """The tokenizer's encoder on "cuda" or "cuda:N".

    The first call for a pipeline uploads its tables, compiles the kernels and runs the probe. Raises
    ValueError unless the pipeline is native byte-level BPE, and RuntimeError if the device cannot be used.
    """
    engine = tokenizer.engine
    if engine is None or not merge_table(engine.model):
        raise ValueError(f"the GPU merges only byte-level BPE, and this tokenizer is {tokenizer.describe()}")
    target = _find_device(device)
    with _lock:
        encoders = _encoders.setdefault(engine, {})
        if target not in encoders:
            with torch.inference_mode(False):  # later calls write to the buffers in any mode
                if target not in _pools:
                    _pools[target] = Pool(target, Sizes() if target.type == "cuda" else INTERPRETED_SIZES)
                encoders[target] = Encoder(engine, _pools[target])
        return encoders[target]


def _find_device(name: str) -> torch.device:
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise ValueError(f'the device must be "cuda" or "cuda:N", not {name!r}')
    if _INTERPRETED:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise RuntimeError(f"device={name!r} needs a GPU, and torch {torch.__version__} finds none")
    index = int(name[5:]) if name[5:] else torch.cuda.current_device()
    if index >= torch.cuda.device_count():
        raise RuntimeError(f"device={name!r} does not exist: torch finds {torch.cuda.device_count()} GPU(s)")
    return torch.device("cuda", index)
