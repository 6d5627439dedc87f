"""The README's chart."""

import re
from argparse import ArgumentParser

import numpy as np

from tests.support import ROOT

DOCS = ROOT / "docs"
LABELS = ("English", "code", "multilingual")


def draw(parser: ArgumentParser) -> None:
    """Draw docs/speed.svg from the first table of docs/performance.md. It needs matplotlib."""
    parser.parse_args()
    import matplotlib.pyplot as plt

    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(encoding="utf-8"), re.MULTILINE)[0]
    rows = [row.split("|")[1:-1] for row in table.splitlines()[2:]]
    ratios = np.array([[float(re.search(r"([\d.]+)×", cell)[1]) for cell in row[2:]] for row in rows])

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
    for column, label in enumerate(LABELS):
        axes.bar(np.arange(len(rows)) + (column - 1) * 0.27, ratios[:, column], 0.27, label=label)
    axes.axhline(1, color="black", linewidth=1, label="the fastest peer")
    axes.set_xticks(range(len(rows)), [row[0].strip() for row in rows], rotation=25, ha="right")
    axes.set_ylabel("times the fastest peer")
    axes.legend(frameon=False, ncols=2, loc="upper left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
