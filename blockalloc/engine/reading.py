"""A worker's batches: read at its pace, with the disk kept ahead of it."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from blockalloc.engine.pace import Pace
from blockalloc.formats.plan import END, Plan, Span, Words

_LOOK_AHEAD_BYTES = 8 << 20
# A worker above this speed is served by the cache or by the kernel's readahead, and advice would only slow it down:
# it costs a lookup for each cached page, and brings the others in as small pages.
_UNADVISED_BYTES_PER_SECOND = 400e6
_SPEED_SAMPLE_SECONDS = 0.05


class Reading:
    def __init__(self, plan: Plan, memo: Words | None, batch_bytes: int | None, windowed: bool) -> None:
        self.reader = plan.reader(memo)
        self.pace = Pace(plan, batch_bytes, windowed)
        self.counted: dict[int, int] = {}  # for the open stream: stored bytes already reported as progress
        self._plan = plan
        self._advising = False
        self._sample_began, self._sample_bytes = perf_counter(), 0
        self._batch_bytes = batch_bytes

    def pieces(self, span: Span, claim_stop: int) -> Iterator[tuple[Span, Any]]:
        """Spans that tile `span`, each with its batch or None. Bytes up to `claim_stop` will probably be next."""
        start = span.start
        streamed = self._plan.parts[span.part].streamed
        while start < span.stop:
            run = Span(span.part, start, min(start + self.pace.run_bytes, END) if streamed else span.stop)
            if not streamed and self._needs_advice(run):
                self.reader.advise(run._replace(stop=min(run.stop + _LOOK_AHEAD_BYTES, claim_stop)))
            for stop, batch in self.reader.read(run, self._batch_bytes):
                if batch is None:
                    self.pace.observe_nothing()
                yield Span(span.part, start, stop), batch
                del batch  # so that its buffer can be reused
                start = stop

    def _needs_advice(self, run: Span) -> bool:
        elapsed = perf_counter() - self._sample_began
        if elapsed > _SPEED_SAMPLE_SECONDS:
            self._advising = self._sample_bytes < elapsed * _UNADVISED_BYTES_PER_SECOND
            self._sample_began, self._sample_bytes = self._sample_began + elapsed, 0
        self._sample_bytes += run.stop - run.start
        return self._advising
