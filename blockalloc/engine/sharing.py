"""Source.share."""

import contextlib
from collections.abc import Iterator
from typing import Generic, Self, final

from blockalloc.allocator.region import Region
from blockalloc.engine.machine import visible_cpus
from blockalloc.engine.options import Settings
from blockalloc.engine.reading import Reading
from blockalloc.engine.route import Route, Walk
from blockalloc.formats.batch import Batch, Record_co
from blockalloc.formats.plan import Plan


@final
class SharedSource(Generic[Record_co]):
    """Batches for your own threads or processes. It pickles, and each batch goes to one of those that iterate over it.

    There is no recovery: a batch whose consumer dies or fails is not given out again.
    """

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan = plan
        self._batch_bytes = settings.batch_bytes
        self._route = Route(plan, plan.spans(), settings, max(2, visible_cpus()), ordered=False)
        self._memo = Region.create("memo", plan.memo_words) if plan.memo_words else None

    def __iter__(self) -> Iterator[Batch[Record_co]]:
        reading = Reading(self._plan, self._memo.mapping() if self._memo else None, self._batch_bytes)
        walk = Walk(self._plan, self._route, reading.pace)
        with contextlib.closing(reading.reader):
            for span in walk:
                yield from reading.timed(span, walk.claim_stop)

    def reinitialize(self) -> None:
        """Begin a new pass, once nobody is iterating."""
        self._route.scan.reinitialize()

    def close(self) -> None:
        self._route.scan.close()
        if self._memo:
            self._memo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
