"""The `stats` option: who scanned what, and when."""

import itertools
import operator
import os
import time
from typing import NamedTuple, final

from blockalloc.engine.messages import Effort, Stint
from blockalloc.formats.plan import Plan


class WorkerStats(NamedTuple):
    bytes: int = 0
    batches: int = 0
    claims: int = 0
    steals: int = 0
    busy: float = 0.0
    """Seconds spent reading and in the function."""


@final
class ScanStats:
    """Pass one as `stats=` and the scan fills it. `print` gives a table, and `plot` a timeline."""

    def __init__(self) -> None:
        self.workers: list[WorkerStats] = []
        """One row for each worker. A replacement carries on its predecessor's row."""
        self.elapsed = 0.0
        """Seconds from the start of the scan to its latest report."""
        self._began = 0.0
        self._offsets = [0]  # of each part, were the files laid end to end
        self._stints: list[list[Stint]] = []

    def __str__(self) -> str:
        total = WorkerStats(*map(sum, zip(*self.workers, strict=True)))
        lines = [f"{'worker':>6} {'bytes':>17} {'batches':>9} {'claims':>7} {'steals':>7} {'busy s':>9}"]
        for name, row in [*enumerate(self.workers), ("total", total)]:
            lines.append(
                f"{name:>6} {row.bytes:>17,} {row.batches:>9,} {row.claims:>7,} {row.steals:>7,} {row.busy:>9.3f}"
            )
        rate = total.bytes / self.elapsed / 1e6 if self.elapsed else 0
        return "\n".join([*lines, f"{total.bytes / 1e6:,.1f} MB in {self.elapsed:.3f} s: {rate:,.1f} MB/s"])

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each worker's offset in the input against time, into an image file. Needs the `plot` extra."""
        from blockalloc.engine.plot import draw_timeline

        if not self._began:
            raise ValueError("there is nothing to plot yet; pass this object to a scan as `stats`")
        offsets, began = self._offsets, self._began
        lines = [
            [
                ((s.began - began, offsets[s.part] + s.start), (s.ended - began, offsets[s.part] + s.stop))
                for s in stints
            ]
            for stints in self._stints
        ]
        draw_timeline(path, lines, [row.steals for row in self.workers])

    def _begin(self, plan: Plan) -> None:
        self.workers, self._stints, self.elapsed, self._began = [], [], 0.0, time.time()
        self._offsets = list(itertools.accumulate((part.size for part in plan.parts), initial=0))

    def _ensure_rows(self, workers: int) -> None:
        for _ in range(workers - len(self.workers)):
            self.workers.append(WorkerStats())
            self._stints.append([])

    def _add(self, worker: int, effort: Effort) -> None:
        self._ensure_rows(worker + 1)
        self.workers[worker] = WorkerStats(*map(operator.add, self.workers[worker], effort))
        self._stints[worker] += effort.stints
        self.elapsed = time.time() - self._began
