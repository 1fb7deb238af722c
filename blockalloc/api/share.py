"""Source.share: batches for the user's own workers."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any, Generic, Self, final

from blockalloc.api.leftovers import Leftovers
from blockalloc.core.errors import StaleHandleError
from blockalloc.core.machine import usable_cpus
from blockalloc.core.notices import Warner
from blockalloc.core.spans import Span
from blockalloc.formats.batch import Batch, Record_co
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.runtime.shared.blockmap import BlockMap
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import BlockClaims
from blockalloc.steps.badrecords import BadRecordPolicy, Skipped
from blockalloc.steps.chain import Chain
from blockalloc.steps.inline import run_inline
from blockalloc.steps.tally import BadTally

_NOTHING = Span(0, 0, 0)
_FLOW = Flow(backpressure=True)


@final
class SharedSource(Generic[Record_co]):
    """Batches for your own threads or processes. It pickles, and each batch goes to one of those that iterate over it.

    An iterator that is dropped early leaves its unread batches to the others. There is no recovery beyond that: what
    a consumer held when it died is not given out again.
    """

    def __init__(self, scan: Scan, chain: Chain | None, settings: Settings) -> None:
        if chain and any(step.concurrency for step in chain.steps):
            raise ValueError(
                "share() cannot keep to `concurrency`, since your own workers make the calls; leave it out"
            )
        self._warner = Warner()
        self._warner.warn(scan.notices())
        self._scan, self._chain = scan, chain
        self._on_error = settings.on_error
        self._batch_bytes = settings.batch_bytes
        self._blocks = BlockMap(scan, scan.gaps(), settings, max(2, usable_cpus()), _FLOW, open_ended=True)
        self._leftovers = Leftovers()

    def __iter__(self) -> Iterator[Batch[Record_co]]:
        batches, claims = BatchReader(self._scan, self._batch_bytes, _FLOW), BlockClaims(self._scan, self._blocks)
        batches.follow(claims, {}, self._blocks.bytes_per_worker)
        pass_number, pid = self._leftovers.current_pass(), os.getpid()
        bad_records = BadRecordPolicy(
            self._scan, self._chain.steps if self._chain else (), self._on_error, None, BadTally(), Skipped()
        )
        try:
            # Leftovers first, so that they cannot pile up, and again at the end.
            inheriting = True
            while True:
                if inheriting and not claims.has_inherited():
                    inheriting = self._inherit(claims, pass_number)
                if batches.advance():
                    if (batch := batches.read()) is not None:
                        began, nbytes = time.perf_counter(), self._scan.size_of(batch)
                        yield from self._through_chain(batches.index, batch, bad_records)
                        batches.sizer.observe(nbytes, time.perf_counter() - began, 0)
                    self._warner.warn(batches.notices)
                elif not (inheriting := self._inherit(claims, pass_number)):
                    return bad_records.warn()
        finally:
            batches.close()
            with contextlib.suppress(StaleHandleError):  # closed, so that nobody wants the rest
                if pid == os.getpid():
                    spans, runs = claims.give_up()
                    spans = [
                        span for span in (batches.unread(), *batches.taken_ahead(), *spans) if span.start < span.stop
                    ]
                    for span, blocks in itertools.zip_longest(spans, runs):
                        self._leftovers.put(pass_number, span or _NOTHING, blocks or range(0))

    def _through_chain(self, part: int, batch: Any, bad_records: BadRecordPolicy) -> Iterator[Batch[Record_co]]:
        if self._chain is None:
            yield batch
            return
        for _, start, made, outcome in run_inline(self._scan, self._chain, [(part, batch)]):
            (tally := BadTally()).add(part, start, outcome)
            bad_records.accept(tally, lambda: (0, 0))  # no one iterator can tell how the input begins
            if made is not None:
                yield made

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._chain is None:
            return super().__reduce_ex__(protocol)
        from blockalloc.core.pickling import dumps

        return _unpickle, (dumps(vars(self)),)  # its functions may be lambdas

    def _inherit(self, claims: BlockClaims, pass_number: int) -> bool:
        if leftover := self._leftovers.take(pass_number):
            claims.inherit(*leftover)
        return leftover is not None

    def reinitialize(self) -> None:
        """Begin a new pass, once nobody is iterating."""
        self._blocks.allocator.reinitialize()
        self._leftovers.next_pass()

    def close(self) -> None:
        self._blocks.allocator.close()
        self._leftovers.region.close()
        self._scan.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _unpickle(pickled: bytes) -> SharedSource[Any]:
    import pickle

    shared: SharedSource[Any] = SharedSource.__new__(SharedSource)
    vars(shared).update(pickle.loads(pickled))
    return shared
