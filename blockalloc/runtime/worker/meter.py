"""Compiled: a worker's account of its time, for progress and statistics."""

import time

from blockalloc.runtime.messages import Interval, Metrics

_TIMELINE_RESOLUTION = 1 / 200  # of the time so far, so that a timeline grows with the logarithm of a scan's length


class Meter:
    def __init__(self, timeline: bool) -> None:
        self._timeline = timeline
        self._epoch = time.time() - time.perf_counter()
        self._began = time.perf_counter()
        self._bytes = self._batches = self._claims = self._steals = 0
        self._busy = 0.0
        self._intervals: list[Interval] = []

    def count(self, part: int, start: int, stop: int, batches: int, began: float, ended: float) -> None:
        """Count some stored bytes that were scanned. The times are perf_counter's."""
        self._bytes += stop - start
        self._batches += batches
        self._busy += ended - began
        if not self._timeline or start == stop == 0:
            return
        interval = Interval(part, start, stop, self._epoch + began, self._epoch + ended)
        if self._intervals:
            last = self._intervals[-1]
            brief = interval.ended - last.began < (ended - self._began) * _TIMELINE_RESOLUTION
            if brief and (last.part, last.stop) == (part, start):
                interval = self._intervals.pop()._replace(stop=stop, ended=interval.ended)
        self._intervals.append(interval)

    def count_time(self, seconds: float) -> None:
        """Count time spent reading for others."""
        self._busy += seconds

    def has_bytes(self) -> bool:
        return self._bytes > 0

    def new_round(self) -> None:
        self._claims = self._steals = 0

    def take(self, claims: int, steals: int) -> Metrics:
        """The metrics since the last call, given this round's totals of claims and steals."""
        metrics = Metrics(
            self._bytes, self._batches, claims - self._claims, steals - self._steals, self._busy, self._intervals
        )
        self._bytes, self._batches, self._busy, self._intervals = 0, 0, 0.0, []
        self._claims, self._steals = claims, steals
        return metrics
