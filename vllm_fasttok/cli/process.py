"""Tunes a process that does nothing but encode."""

import atexit
import gc
import os
import sys

from vllm_fasttok import settings


def start_encode_quickly() -> None:
    """Call it before numpy and the core are imported."""
    # numpy's BLAS starts a thread for each core, and those spin for a while. Nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the last collection would visit them all again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A long job gains from large word caches, which grow only as it fills them.
    os.environ.setdefault("FASTTOK_CACHE_MB", str(min(96 * settings.threads(), 768)))


def keep_pandas_from_pyarrow() -> None:
    """pyarrow imports pandas for the first array that it makes, which takes longer than all the rest of a
    start. It tries only once."""
    import pyarrow

    bar = _PandasBar()
    sys.meta_path.insert(0, bar)
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(bar)


class _PandasBar:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
