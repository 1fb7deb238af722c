"""When to stop replacing workers that die."""

import signal
from collections import Counter

from blockalloc.engine.messages import Lost
from blockalloc.errors import WorkerLostError
from blockalloc.inputs.plan import Location, Plan, Span

_DEATHS_PER_RETRY = 3  # deaths that no span explains may be bad luck, so they get more leeway


class RetryPolicy:
    def __init__(self, plan: Plan, retries: int) -> None:
        self._plan = plan
        self._retries = retries
        self._suspects: list[tuple[Span, int]] = []  # bytes that were in hand at that many deaths
        self._in_a_row: Counter[int] = Counter()  # by worker: its deaths since it last reported a span
        self._reports = 0
        self._reports_at_death: Counter[int] = Counter()

    def record_progress(self, worker: int) -> None:
        self._in_a_row.pop(worker, None)
        self._reports += 1

    def record_death(self, lost: Lost, span: Span | None, was_reading: bool) -> WorkerLostError | None:
        """The error to raise, if this death is one too many. One that `was_reading` shares in the others' progress."""
        if was_reading and self._reports > self._reports_at_death[lost.worker]:
            self._in_a_row.pop(lost.worker, None)
        self._reports_at_death[lost.worker] = self._reports
        cause = _cause(lost.exit_code)
        if span is not None and (deaths := self._suspect(span)) > self._retries:
            return WorkerLostError(
                f"a worker {cause} {self._plan.describe(Location(span))} (attempt {deaths} of {deaths}). Run with "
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

    def _suspect(self, span: Span) -> int:
        """Batches are cut differently on each try, so it is the bytes common to them all that are counted."""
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
