"""What stands on either side of a cut while the normalizers run. cuts.py sets out the whole proof."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.char_sets import CharSet
from vllm_fasttok.core.compile.strings import Strings


@dataclass
class Cut:
    """Holds for every text after the normalizers so far. A set may have too many members, never too few.

    The left window ends in a *base* and then any number of other characters: after NFD, the letter "й" is the
    base "и" and a breve. No normalizer may remove a base or join it to earlier text. So the left is never
    empty, and earlier text cannot reach the cut.

    The right window is empty or starts with an *image* of its mark. Nothing is known of what comes next.
    """

    bases: CharSet
    before: CharSet  # the bases, and all that may stand between one and the cut
    marks: dict[str, set[str]]  # the images of each mark for which the proof still stands

    def give_up(self) -> None:
        self.marks = {}

    def map_marks(self, becomes: Callable[[str], set[str] | None]) -> None:
        """`becomes` says what a right window that starts with a character may start with next. It gives None
        if the character may be removed or joined to the left, and the mark is then given up."""
        marks = {}
        for mark, images in self.marks.items():
            outcomes = list(map(becomes, images))
            if None not in outcomes:
                marks[mark] = set().union(*filter(None, outcomes))
        self.marks = marks

    def rewrite_left(self, sources: NDArray[np.intp], images: Sequence[str], *, always: bool) -> None:
        """Each source becomes its image, `always` or in some contexts. No base may have an empty image."""
        chosen = np.flatnonzero(self.before[sources])
        sources = sources[chosen]
        new = Strings.of([images[index] for index in chosen])
        new_bases = new.codes[new.offsets[:-1][self.bases[sources]]]
        if always:
            self.bases[sources] = False
            self.before[sources] = False
        self.bases[new_bases] = True
        self.before[new.codes] = True
