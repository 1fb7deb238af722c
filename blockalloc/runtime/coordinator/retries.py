"""When to stop replacing workers that die."""

import signal
from collections import Counter
from collections.abc import Callable

from blockalloc.core.errors import SLOW_START_REMEDY, Fault, WorkerLostError
from blockalloc.core.spans import Location, Position, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import Lost
from blockalloc.runtime.shared.control import Activity, Mark
from blockalloc.steps.tally import Poison

_DEATHS_PER_RETRY = 3  # deaths that no span explains may be bad luck, so they get more leeway
_FUTILE_REPLACEMENTS = 5


class RetryPolicy:
    def __init__(self, scan: Scan, retries: int) -> None:
        self._scan = scan
        self._retries = retries
        self._suspects: list[tuple[Span, int]] = []  # bytes that were in hand at that many deaths
        self._in_a_row: Counter[int] = Counter()  # by worker: its deaths since it last reported a span
        self._record_deaths: Counter[Mark] = Counter()
        self._poison: dict[Position, list[Poison]] = {}
        self._has_suspects = False
        self._batches: Counter[int] = Counter()  # by worker: since it last outgrew its memory
        self._futile = 0
        self._reports = 0
        self._reports_at_death: Counter[int] = Counter()

    def record_outgrowing(self, worker: int) -> bool:
        """True once, when it is plain that no worker fits in `worker_memory`."""
        self._futile += (futile := self._batches.pop(worker, 0) <= 1)
        return self._futile == _FUTILE_REPLACEMENTS and futile

    def record_progress(self, worker: int, batches: int) -> None:
        self._batches[worker] += batches
        self._in_a_row.pop(worker, None)
        self._reports += 1

    def record_timeout(self, activity: Activity, seconds: float) -> TimeoutError | None:
        """The error to raise, unless a record is to blame."""
        cause = f"took longer than the `timeout` of {seconds:g} s"
        if mark := activity.item or activity.background:
            self._mark_poison(mark, TimeoutError, cause)
            return None
        return TimeoutError(
            f"the function {cause} {self._scan.describe(Location(activity.span))}. Raise that, or lower `batch_bytes`; "
            f"with each() the limit is for one record. {SLOW_START_REMEDY}"
        )

    def record_death(self, lost: Lost, activity: Activity | None, was_reading: bool) -> WorkerLostError | None:
        """The error to raise, if this death is one too many. One that `was_reading` shares in the others' progress."""
        cause, span = _cause(lost.exit_code), activity and activity.span
        if activity and (mark := activity.background or activity.item):
            self._record_deaths[mark] += 1
            if (deaths := self._record_deaths[mark]) > self._retries:
                self._mark_poison(mark, WorkerLostError, f"was in hand when a worker {cause}, {deaths} time(s)")
            elif self._has_suspects and not mark.several:  # so that it is alone on its next try too
                self._mark_poison(mark._replace(several=True), WorkerLostError, cause)
            return None
        if was_reading and self._reports > self._reports_at_death[lost.worker]:
            self._in_a_row.pop(lost.worker, None)
        self._reports_at_death[lost.worker] = self._reports
        if span is not None and (deaths := self._suspect(span)) > self._retries:
            return WorkerLostError(
                f"a worker {cause} {self._scan.describe(Location(span))} (attempt {deaths} of {deaths}). Run with "
                "workers=0 to debug the function, lower `batch_bytes` or `workers` if memory ran out, "
                "or raise `retries`"
            )
        self._in_a_row[lost.worker] += 1
        if not self._retries or self._in_a_row[lost.worker] > _DEATHS_PER_RETRY * self._retries:
            return WorkerLostError(
                f"a worker {cause} before reporting its work, {self._in_a_row[lost.worker]} time(s) in a row. Check "
                "`init` and the modules that the function imports, for which workers=0 helps, or raise `retries`"
            )
        return None

    def poison(self, is_pending: Callable[[int, int], bool]) -> dict[Position, list[Poison]]:
        """By record: the items that are bad without another try, or are suspects, and have yet to be reported."""
        self._poison = {position: entries for position, entries in self._poison.items() if is_pending(*position)}
        return dict(self._poison)

    def _mark_poison(self, mark: Mark, kind: type[Exception], cause: str) -> None:
        """The next worker to reach it treats it as any bad record; or, if it stands for several, tries each alone."""
        fault = Fault(self._scan.parts[mark.part].path, mark.offset, cause, unit=self._scan.unit)
        known = [entry for entry in self._poison.get(mark[:2], ()) if entry.error]
        self._poison[mark[:2]] = [*known, Poison(mark.step, mark.path, None if mark.several else fault.error(kind))]
        self._has_suspects |= mark.several

    def _suspect(self, span: Span) -> int:
        """Count a death against a span. Batches are cut differently on each try, so their common bytes count."""
        self._suspects = [
            (Span(span.part, max(span.start, seen.start), min(span.stop, seen.stop)), deaths + 1)
            if seen.part == span.part and seen.start < span.stop and span.start < seen.stop
            else (seen, deaths)
            for seen, deaths in self._suspects
        ] + [(span, 1)]
        return max(
            deaths for seen, deaths in self._suspects if seen.part == span.part and span.start <= seen.start < span.stop
        )


def _cause(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    try:
        return f"was killed by {signal.Signals(-exit_code).name} (signal {-exit_code})"
    except ValueError:
        return f"was killed by signal {-exit_code}"
