"""Counts the requests that reach the device under the benchmark's folder."""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from inputs import FOLDER

READS, WRITES = 0, 4  # where each group of fields begins in the kernel's statistics


class Requests:
    def __init__(self, direction: int) -> None:
        self._direction = direction
        self._sizes: defaultdict[str, list[float]] = defaultdict(list)

    def watching(self, contenders: dict[str, Callable[[], object]]) -> dict[str, Callable[[], object]]:
        return {name: lambda name=name, run=run: self._watch(name, run) for name, run in contenders.items()}

    def mean_kilobytes(self, name: str) -> float:
        return statistics.median(self._sizes[name]) / 1e3

    def _watch(self, name: str, run: Callable[[], object]) -> object:
        requests, sectors = self._totals()
        answer = run()
        requests_after, sectors_after = self._totals()
        self._sizes[name].append(512 * (sectors_after - sectors) / max(1, requests_after - requests))
        return answer

    def _totals(self) -> tuple[int, int]:
        device = FOLDER.stat().st_dev
        fields = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
        return int(fields[self._direction]), int(fields[self._direction + 2])
