"""A progress bar on a terminal. tqdm is imported only for that, since it takes as long as a short job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(size: int, quiet: bool) -> Iterator[Callable[[int], object]]:
    """Gives the function that counts bytes as done."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(total=size or None, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update


def say(line: str) -> None:
    """Writes a line above any progress bar."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(line, sys.stderr)
    else:
        print(line, file=sys.stderr)
