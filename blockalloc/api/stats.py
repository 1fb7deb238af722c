"""The `stats` option: who scanned what, and when."""

import itertools
import operator
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, final

from blockalloc.core.errors import printable
from blockalloc.io.listing.inputs import output_path

if TYPE_CHECKING:
    from blockalloc.runtime.messages import Interval, Metrics
    from blockalloc.steps.counts import StepStats


class WorkerStats(NamedTuple):
    """One worker's share of a scan."""

    bytes: int = 0
    """As stored; for items(), their number."""
    batches: int = 0
    """Calls of the function."""
    claims: int = 0
    """Chunks that it claimed."""
    steals: int = 0
    """Times that it took over some of another's."""
    busy: float = 0.0
    """Seconds spent reading and in the function."""


@final
class ScanStats:
    """Pass one as `stats=` and the scan fills it. `print` gives tables, and `plot` a timeline."""

    def __init__(self) -> None:
        self.workers: list[WorkerStats] = []
        """One row for each worker. A replacement carries on its predecessor's row."""
        self.steps: list[StepStats] = []
        """One row for each step and exchange. The counts are of the whole job, and exact after any kill or resume."""
        self.spilled = 0
        """Bytes of runs that were written, as stored."""
        self.elapsed = 0.0
        """Seconds from the start of the scan to its latest report."""
        self._began, self._unit = 0.0, "byte"
        self._offsets = [0]  # of each part, were the files laid end to end
        self._intervals: list[list[Interval]] = []

    def __str__(self) -> str:
        total = WorkerStats(*map(sum, zip(*self.workers, strict=True)))
        lines = [f"{'worker':>6} {self._unit + 's':>17} {'batches':>9} {'claims':>7} {'steals':>7} {'busy s':>9}"]
        for name, row in [*enumerate(self.workers), ("total", total)]:
            lines.append(
                f"{name:>6} {row.bytes:>17,} {row.batches:>9,} {row.claims:>7,} {row.steals:>7,} {row.busy:>9.3f}"
            )
        rate = total.bytes / self.elapsed / 1e6 if self.elapsed else 0
        mega = "MB" if self._unit == "byte" else f"million {self._unit}s"
        lines.append(f"{total.bytes / 1e6:,.1f} {mega} in {self.elapsed:.3f} s: {rate:,.1f} {mega}/s")
        lines[-1] += f"; {self.spilled / 1e6:,.1f} MB spilled" if self.spilled else ""
        return "\n".join([*self._step_table(), *lines])

    def _step_table(self) -> list[str]:
        names = [printable(step.name) for step in self.steps]
        width = max(map(len, ["step", *names]))
        lines = [f"{'step':<{width}} {'records in':>14} {'records out':>14} {'bad':>9} {'seconds':>10}"]
        for name, (_, taken, given, bad, seconds) in zip(names, self.steps, strict=True):
            lines.append(f"{name:<{width}} {taken:>14,} {given:>14,} {bad:>9,} {seconds:>10.3f}")
        return [*lines, ""] if self.steps else []

    def __fingerprint__(self) -> object:
        """What a checkpoint knows it by: nothing, since statistics are no part of what a function is."""
        return None

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each worker's offset in the input against time, into an image file. Needs the `plot` extra."""
        from blockalloc.api.plot import draw_timeline

        if not self._began:
            raise ValueError("there is nothing to plot yet; pass this object to a scan as `stats`")
        offsets, began = self._offsets, self._began
        lines = [
            [
                ((s.began - began, offsets[s.part] + s.start), (s.ended - began, offsets[s.part] + s.stop))
                for s in intervals
            ]
            for intervals in self._intervals
        ]
        draw_timeline(output_path(path), lines, [row.steals for row in self.workers])


class StatsRecorder:
    """Fills a ScanStats during one scan."""

    def __init__(self, stats: ScanStats) -> None:
        self._stats = stats

    def begin(self, sizes: Sequence[int], unit: str, workers: int) -> None:
        stats = self._stats
        stats.workers, stats._intervals, stats.elapsed, stats._began = [], [], 0.0, time.time()
        stats.spilled = 0
        stats._unit, stats._offsets = unit, list(itertools.accumulate(sizes, initial=0))
        self._ensure_rows(workers)

    def set_steps(self, rows: "list[StepStats]") -> None:
        self._stats.steps = rows

    def set_spilled(self, nbytes: int) -> None:
        self._stats.spilled = nbytes

    def _ensure_rows(self, workers: int) -> None:
        for _ in range(workers - len(self._stats.workers)):
            self._stats.workers.append(WorkerStats())
            self._stats._intervals.append([])

    def add(self, worker: int, metrics: "Metrics") -> None:
        stats = self._stats
        self._ensure_rows(worker + 1)
        stats.workers[worker] = WorkerStats(*map(operator.add, stats.workers[worker], metrics))
        stats._intervals[worker] += metrics.intervals
        stats.elapsed = time.time() - stats._began
