"""Draws the headline chart from the first table of docs/benchmarks.md, so that its figures stand there only."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    table = (DOCS / "benchmarks.md").read_text().partition("## Headlines")[2].partition("\n## ")[0].replace("`", "")
    rows = re.findall(r"^\| (.+?) \| (.+?) \| ([\d.]+)x \|$", table, re.MULTILINE)[::-1]
    speeds = [float(speed) for _, _, speed in rows]
    figure = Figure(figsize=(9, 0.5 * len(rows) + 0.8), dpi=100, layout="constrained")
    axes = figure.subplots()
    labels = [f"{work}\nagainst {peer}" for work, peer, _ in rows]
    bars = axes.barh(labels, speeds, color=["C0" if speed >= 1 else "C3" for speed in speeds])
    axes.bar_label(bars, fmt="%gx", padding=3, bbox={"color": "white", "pad": 0.5})
    axes.axvline(1, color="black", linewidth=0.8, zorder=1)
    axes.set_xlabel("blockalloc's speed over the peer's, on two cores")
    axes.tick_params(axis="y", labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "headlines.png")


if __name__ == "__main__":
    main()
