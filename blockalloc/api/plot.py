"""The picture of a scan."""

import os

try:
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plotting needs matplotlib; install blockalloc's `plot` extra") from error

Point = tuple[float, int]  # seconds, bytes

_LEGEND_LIMIT = 10  # beyond this the colours repeat


def draw_timeline(path: str | os.PathLike[str], lines: list[list[tuple[Point, Point]]], steals: list[int]) -> None:
    """`lines` holds each worker's stretches of reading."""
    extent = max((stop for stretches in lines for _, (_, stop) in stretches), default=0)
    unit, scale = next((pair for pair in (("GiB", 2**30), ("MiB", 2**20)) if extent >= 4 * pair[1]), ("KiB", 2**10))
    figure = Figure(figsize=(8, 4), dpi=110, layout="constrained")  # no pyplot, so no backend and no global state
    axes = figure.subplots()
    for worker, stretches in enumerate(lines):
        segments = [[(seconds, offset / scale) for seconds, offset in stretch] for stretch in stretches]
        label = f"worker {worker}" + (f", stole {steals[worker]}x" if steals[worker] else "")
        axes.add_collection(LineCollection(segments, color=f"C{worker}", linewidth=2.5, capstyle="round", label=label))
    axes.autoscale()
    axes.set(xlabel="time (s)", ylabel=f"offset in the input ({unit})", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.25)
    if 0 < len(lines) <= _LEGEND_LIMIT:
        figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path)
