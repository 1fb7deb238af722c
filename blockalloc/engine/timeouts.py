"""The `timeout` option. Workers only say which call they are in, so a call that holds the GIL is seen too."""

import time
from collections.abc import Callable

from blockalloc.engine.control import Activity

_POLL_SECONDS = 0.02
_AWAY_SECONDS = 0.08  # a longer step was the consumer's time
_LONGEST_STEP_SECONDS = 0.25  # the workers were probably suspended too, if the caller was for longer


class CallTimer:
    def __init__(self, activity_of: Callable[[int], Activity | None], workers: int, seconds: float) -> None:
        self._overdue: dict[int, Activity] = {}  # by worker
        self._activity_of = activity_of
        self._seconds = seconds
        self._seen: list[tuple[Activity | None, float]] = [(None, 0.0)] * workers  # each with how long it has lasted
        self._polled = time.monotonic()

    def take_overdue(self, worker: int) -> Activity | None:
        """Of one that has died: the call that it was killed for, if it was."""
        self._seen[worker] = None, 0.0
        return self._overdue.pop(worker, None)

    def poll(self, is_backlogged: Callable[[int], bool]) -> list[int]:
        """The workers whose call has just run out of time."""
        step = (now := time.monotonic()) - self._polled
        if step < _POLL_SECONDS:
            return []
        self._polled, late = now, []
        for worker, (before, lasted) in enumerate(self._seen):
            activity = self._activity_of(worker)
            if activity != before:
                lasted = 0.0
            elif step < _AWAY_SECONDS or not is_backlogged(worker):  # else it may have been waiting to log
                lasted += min(step, _LONGEST_STEP_SECONDS)
            self._seen[worker] = activity, lasted
            if activity and activity.call and lasted >= self._seconds and worker not in self._overdue:
                self._overdue[worker] = activity
                late.append(worker)
        return late
