"""Source.share."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Generic, Self, final

from blockalloc.allocator.region import Region
from blockalloc.engine.leftovers import Leftovers
from blockalloc.engine.machine import visible_cpus
from blockalloc.engine.options import Settings
from blockalloc.engine.reading import Reading
from blockalloc.engine.route import Route, Walk
from blockalloc.errors import StaleHandleError
from blockalloc.formats.batch import Batch, Record_co
from blockalloc.formats.plan import Plan, Span

_NOTHING = Span(0, 0, 0)


@final
class SharedSource(Generic[Record_co]):
    """Batches for your own threads or processes. It pickles, and each batch goes to one of those that iterate over it.

    An iterator that is dropped early leaves its unread batches to the others. There is no recovery beyond that: what
    a consumer held when it died is not given out again.
    """

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan = plan
        self._batch_bytes = settings.batch_bytes
        self._route = Route(plan, plan.spans(), settings, max(2, visible_cpus()), ordered=False, open_ended=True)
        self._leftovers = Leftovers()
        self._memo = Region.create("memo", plan.memo_words) if plan.memo_words else None

    def __iter__(self) -> Iterator[Batch[Record_co]]:
        reading = Reading(self._plan, self._memo.mapping() if self._memo else None, self._batch_bytes, windowed=True)
        walk = Walk(self._plan, self._route, reading.pace)
        pass_number, pid = self._leftovers.current_pass(), os.getpid()
        rest = _NOTHING
        try:
            for rest in self._spans(walk, pass_number):
                for piece, batch in reading.pieces(rest, walk.claim_stop):
                    rest = rest._replace(start=piece.stop)
                    if batch is not None:
                        began = time.perf_counter()
                        yield batch
                        reading.pace.observe(batch.stop - batch.start, time.perf_counter() - began)
        finally:
            reading.reader.close()
            with contextlib.suppress(StaleHandleError):  # closed, so that nobody wants the rest
                if pid == os.getpid():
                    for blocks in walk.give_up() or ([range(0)] if rest.start < rest.stop else []):
                        self._leftovers.put(pass_number, rest, blocks)
                        rest = _NOTHING

    def _spans(self, walk: Walk, pass_number: int) -> Iterator[Span]:
        """Leftovers first, so that they cannot pile up, and again at the end."""
        while True:
            while leftover := self._leftovers.take(pass_number):
                span, walk.inherited = leftover
                yield span
                while walk.inherited and (following := next(walk, None)):
                    yield following
            if (first := next(walk, None)) is None:
                return
            yield first
            yield from walk

    def reinitialize(self) -> None:
        """Begin a new pass, once nobody is iterating."""
        self._route.scan.reinitialize()
        self._leftovers.next_pass()

    def close(self) -> None:
        self._route.scan.close()
        self._leftovers.region.close()
        if self._memo:
            self._memo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
