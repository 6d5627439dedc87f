"""Draws docs/speed.svg from the first table of docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parent.parent / "docs"
CORPORA = ("English", "code", "multilingual")

table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(encoding="utf-8"), re.MULTILINE)[0]
rows = [row.split("|")[1:-1] for row in table.splitlines()[2:]]
ratios = np.array([[float(re.search(r"([\d.]+)×", cell)[1]) for cell in row[2:]] for row in rows])

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.family": "sans-serif"})
figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
for column, corpus in enumerate(CORPORA):
    axes.bar(np.arange(len(rows)) + (column - 1) * 0.27, ratios[:, column], 0.27, label=corpus)
axes.axhline(1, color="black", linewidth=1, label="the fastest peer")
axes.set_xticks(range(len(rows)), [row[0].strip() for row in rows], rotation=25, ha="right")
axes.set_ylabel("times the fastest peer")
axes.legend(frameon=False, ncols=2, loc="upper left")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
