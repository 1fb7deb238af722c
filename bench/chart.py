"""The chart of the README."""

from matplotlib.figure import Figure

from page import ROOT


def draw_flagship(columns: dict[str, dict[str, float]]) -> None:
    """A panel for each column, with a bar for each tool. Ours is the first."""
    figure = Figure(figsize=(10, 2.8), dpi=100, layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(columns), sharey=True), columns.items(), strict=True):
        bars = axes.barh(list(values), list(values.values()), color=["C0"] + ["0.7"] * (len(values) - 1))
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=title, xticks=[], ylim=(len(values) - 0.5, -0.5))
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "images" / "flagship.png")
