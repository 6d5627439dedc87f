"""A device's fixed buffers, and the flow of rounds through them.

A round is the text that the core splits in one go. A lane is a set of buffers with its own stream, and there
are two. While one copies and merges a round, the core splits the next round into the other's pinned memory.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.gpu.layout import HEADER_SIZE, ID_COUNT, ITEM_COUNT, QUEUES, ROW_COUNT, Buffers, Tables
from vllm_fasttok.gpu.merging import merge_words
from vllm_fasttok.gpu.ordering import gather_ids, queue_words


class Sizes(NamedTuple):
    """How large the buffers and the kernels' blocks are."""

    round_units: int = 2 << 20  # characters, or bytes of UTF-8
    area: int = 1 << lib.FT_OFFSET_BITS  # bytes for the words of a round
    items: int = 1 << 20  # a round with more goes through its lane in slices
    tile: int = 512  # the items of one ordering program
    cells: int = 512  # of a merging program, which is one warp
    programs: int = 4096  # the most for one queue


# The interpreter's cost is in the number of operations, not in their size.
INTERPRETED_SIZES = Sizes(tile=4096, cells=1 << 15, programs=1)

# Takes a slice's ids, and the ends of the rows that end in it. Both are valid only on the current stream.
Sink = Callable[[torch.Tensor, torch.Tensor], None]


class Lane:
    """The buffers and the stream for one round at a time."""

    def __init__(self, device: torch.device, sizes: Sizes) -> None:
        def on_device(size: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.empty(size, dtype=dtype, device=device)

        def pinned(size: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.empty(size, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")

        self._sizes = sizes
        self._runtime = torch.get_device_module(device)
        self.stream = _new_stream(device)
        with self._runtime.stream(self.stream):
            self.idle = self._runtime.Event()
            self._input = on_device(HEADER_SIZE + sizes.items)
            self.buffers = Buffers(
                area=on_device(sizes.area, torch.uint8),
                header=self._input[:HEADER_SIZE],
                items=self._input[HEADER_SIZE:],
                queues=on_device(QUEUES.value * sizes.items),
                counts=on_device(sizes.items),
                tile_ids=on_device(sizes.items // sizes.tile),
                tile_rows=on_device(sizes.items // sizes.tile),
                merged=on_device(sizes.area),
                ids=on_device(sizes.area + sizes.items),  # a word has at most as many ids as bytes
                ends=on_device(sizes.items),
            )
        self._host_area, self._host_input = pinned(sizes.area, torch.uint8), pinned(HEADER_SIZE + sizes.items)
        self._staged = self._host_input.numpy()
        self.area = ffi.from_buffer("uint8_t[]", self._host_area.numpy())

    def start(self, tables: Tables, items: NDArray[np.int32], area_used: int) -> None:
        """Queues the copies and the kernels, and returns at once."""
        sizes, size = self._sizes, HEADER_SIZE + len(items)
        self._staged[:HEADER_SIZE] = 0
        self._staged[ITEM_COUNT.value] = len(items)
        self._staged[HEADER_SIZE:size] = items
        tiles = (triton.cdiv(len(items), sizes.tile),)
        with self._runtime.stream(self.stream):
            try:
                self.buffers.area[:area_used].copy_(self._host_area[:area_used], non_blocking=True)
                self._input[:size].copy_(self._host_input[:size], non_blocking=True)
                queue_words[tiles](self.buffers, sizes.items, sizes.tile)
                merge_words[min(len(items), sizes.programs), QUEUES.value](
                    self.buffers,
                    tables,
                    sizes.items,
                    sizes.tile,
                    sizes.cells,
                    len(tables.lone_slots) > 1,
                    num_warps=1,
                )
                gather_ids[tiles](self.buffers, sizes.items, sizes.tile)
                self._host_input[:HEADER_SIZE].copy_(self.buffers.header, non_blocking=True)
            finally:
                self.idle.record(self.stream)

    def finish(self, sink: Sink) -> int:
        """Waits for the ids and hands them over. Returns how many words the kernels took."""
        self.idle.synchronize()
        header = self._staged[:HEADER_SIZE].tolist()
        with self._runtime.stream(self.stream):
            sink(self.buffers.ids[: header[ID_COUNT.value]], self.buffers.ends[: header[ROW_COUNT.value]])
        return sum(header[: QUEUES.value])


class Pool:
    """All the memory that a device's calls use, whatever the models. Calls take turns."""

    def __init__(self, device: torch.device, sizes: Sizes) -> None:
        self.device, self._sizes = device, sizes
        self._lock = threading.Lock()
        self._lanes = Lane(device, sizes), Lane(device, sizes)
        self._items = ffi.gc(ffi.new("ft_buffer *"), lib.ft_buffer_free)

    def run(self, model: Any, tables: Tables, batch: Any, sink: Sink, words: Counter[str]) -> None:
        """Encodes an ft_export, and adds to `words` where they were merged."""
        with self._lock:
            batch.items = self._items[0]
            try:
                words["device"] += self._flow(model, tables, batch, sink)
                words["host"] += batch.host_words
            finally:
                self._items[0] = batch.items
                if batch.items.capacity > 8 * self._sizes.items:  # after a text with no cut
                    lib.ft_buffer_free(self._items)
                for lane in self._lanes:  # a failed call may have left copies from pinned memory running
                    lane.idle.synchronize()

    def _flow(self, model: Any, tables: Tables, batch: Any, sink: Sink) -> int:
        running: deque[Lane] = deque()
        words = 0

        def wait_for(lane: Lane) -> None:
            nonlocal words
            while lane in running:
                words += running.popleft().finish(sink)

        lanes = cycle(self._lanes)
        while batch.next.row < batch.text_count:
            lane = next(lanes)
            wait_for(lane)
            check(lib.ft_export_words(model, batch, self._sizes.round_units, lane.area, self._sizes.area))
            items = np.frombuffer(ffi.buffer(batch.items.data, 4 * batch.item_count), np.int32)
            for start in range(0, len(items), self._sizes.items):
                wait_for(lane)
                lane.start(tables, items[start : start + self._sizes.items], 0 if start else batch.area_used)
                running.append(lane)
        while running:
            wait_for(running[-1])
        return words


def _new_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()
