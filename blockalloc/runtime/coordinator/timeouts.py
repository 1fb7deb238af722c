"""The `timeout` option. Workers only say which call they are in, so a call that holds the GIL is seen too."""

import time
from collections.abc import Callable, Iterator, Sequence

from blockalloc.core.errors import SLOW_START_REMEDY, is_timeout
from blockalloc.runtime.messages import Report
from blockalloc.runtime.shared.control import Activity
from blockalloc.steps.base import Step

_MOST_STALLS, _MOST_HELD = 5, 1000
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
        """The call that a dead worker was killed for, if it was."""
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
            if _moment(activity) != _moment(before):
                lasted = 0.0
            elif step < _AWAY_SECONDS or not is_backlogged(worker):  # else it may have been waiting to log
                lasted += min(step, _LONGEST_STEP_SECONDS)
            self._seen[worker] = activity, lasted
            is_timed = activity and (activity.call or (activity.background and not is_backlogged(worker)))
            if activity and is_timed and lasted >= self._seconds and worker not in self._overdue:
                self._overdue[worker] = activity
                late.append(worker)
        return late


def _moment(activity: Activity | None) -> object:
    """What stands still while a call hangs. The steps between two filters share their time."""
    return activity and (*activity[:3], activity.item and (activity.item.path, activity.item.depth))


def guard_slow_start(
    reports: Iterator[Report], seconds: float, steps: Sequence[Step], passed: Callable[[], int]
) -> Iterator[Report]:
    """The same reports, unless records time out in a step that none has got through.

    Then each new worker is probably killed in its first call, and the records are not at fault. They are held back
    until that is known, so that neither `on_error` nor a checkpoint takes them for bad. `passed()` is the last depth
    that any record has got through. An `async def` is only cancelled, so its worker keeps what it has loaded.
    """
    held: list[Report] = []
    stalls: list[int] = []  # the depth of each such record
    for report in reports:
        if report.bad:
            late = [bad for bad in report.bad.explained if is_timeout(bad.error)]
            stalls += [bad.depth for bad in late if bad.step < 0 or not steps[bad.step].is_async]
            stalls = [depth for depth in stalls if depth > passed()]
        if len(stalls) >= _MOST_STALLS:
            break
        held += [report] if report.spans or not stalls else []
        if not stalls or len(held) > _MOST_HELD:
            yield from held
            held, stalls = [], []
    if len(stalls) > 1:
        raise TimeoutError(
            f"the function's first call never finishes within the `timeout` of {seconds:g} s: {len(stalls)} records "
            f"were tried, each in a new worker. {SLOW_START_REMEDY}; or raise `timeout`. If "
            "these records really hang, leave them out with filter()"
        )
    yield from held
