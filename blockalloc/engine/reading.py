"""A worker's batches: read at its pace, with the disk kept ahead of it."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from blockalloc.engine.pace import Pace
from blockalloc.formats.plan import END, Plan, Span, Words

_LOOK_AHEAD_BYTES = 8 << 20
# A worker this fast is not waiting for a disk, and advice on cached pages would cost it a tenth of its time.
_CACHED_BYTES_PER_SECOND = 2.5e9


class Reading:
    def __init__(self, plan: Plan, memo: Words | None, batch_bytes: int | None, windowed: bool) -> None:
        self.reader = plan.reader(memo)
        self.pace = Pace(plan, batch_bytes, windowed)
        self.counted: dict[int, int] = {}  # for the open stream: stored bytes already reported as progress
        self._plan = plan
        self._cached_until = 0.0
        self._batch_bytes = batch_bytes

    def pieces(self, span: Span, claim_stop: int) -> Iterator[tuple[Span, Any]]:
        """Spans that tile `span`, each with its batch or None. Bytes up to `claim_stop` will probably be next."""
        start = span.start
        streamed = self._plan.parts[span.part].streamed
        while start < span.stop:
            run = Span(span.part, start, min(start + self.pace.run_bytes, END) if streamed else span.stop)
            if not streamed:
                if (now := perf_counter()) > self._cached_until:
                    self.reader.advise(run._replace(stop=min(run.stop + _LOOK_AHEAD_BYTES, claim_stop)))
                self._cached_until = now + (run.stop - run.start) / _CACHED_BYTES_PER_SECOND
            for stop, batch in self.reader.read(run, self._batch_bytes):
                if batch is None:
                    self.pace.observe_nothing()
                yield Span(span.part, start, stop), batch
                del batch  # so that its buffer can be reused
                start = stop
