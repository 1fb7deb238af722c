"""A worker's account of its time, for progress and statistics."""

import time

from blockalloc.engine.messages import Effort, Stint

_TIMELINE_RESOLUTION = 1 / 200  # of the time so far, so that a timeline grows with the logarithm of a scan's length


class EffortMeter:
    def __init__(self, timeline: bool) -> None:
        self._timeline = timeline
        self._epoch = time.time() - time.perf_counter()
        self._began = time.perf_counter()
        self._bytes = self._batches = self._claims = self._steals = 0
        self._busy = 0.0
        self._stints: list[Stint] = []

    def count(self, part: int, start: int, stop: int, batches: int, began: float, ended: float) -> None:
        """The times are perf_counter's."""
        self._bytes += stop - start
        self._batches += batches
        self._busy += ended - began
        if not self._timeline:
            return
        stint = Stint(part, start, stop, self._epoch + began, self._epoch + ended)
        if self._stints:
            last = self._stints[-1]
            brief = stint.ended - last.began < (ended - self._began) * _TIMELINE_RESOLUTION
            if brief and (last.part, last.stop) == (part, start):
                stint = self._stints.pop()._replace(stop=stop, ended=stint.ended)
        self._stints.append(stint)

    def new_route(self) -> None:
        self._claims = self._steals = 0

    def take(self, claims: int, steals: int) -> Effort:
        """The effort since the last call, given the totals of claims and steals on this route."""
        effort = Effort(
            self._bytes, self._batches, claims - self._claims, steals - self._steals, self._busy, self._stints
        )
        self._bytes, self._batches, self._busy, self._stints = 0, 0, 0.0, []
        self._claims, self._steals = claims, steals
        return effort
