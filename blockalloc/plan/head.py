"""Source.head. It has no workers and no reports, so that it reads and computes no more than it needs."""

import contextlib
import itertools
from typing import Any

from blockalloc.core.notices import Warner
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import Claims
from blockalloc.steps.chain import Chain, ChainBatch, raise_if_fatal


def head(scan: Scan, chain: Chain, count: int) -> list[Any]:
    records: list[Any] = []

    def take(batch: ChainBatch) -> None:
        records.extend(itertools.islice(batch, count - len(records)))
        batch.slice.loop.end_here()

    with contextlib.closing(scan), contextlib.closing(BatchReader(scan, None, Flow(backpressure=True))) as batches:
        for span in itertools.takewhile(lambda _: len(records) < count, scan.spans_of(scan.gaps())):
            batches.follow(Claims(scan, [span]), {})
            while len(records) < count and batches.advance():
                if (batch := batches.read()) is not None:
                    raise_if_fatal(scan, chain.slice(span.part, batch).run(take))
                    batches.sizer.observe(scan.size_of(batch), 0.01, 0)
        Warner().warn(scan.notices() | batches.notices)
    return records
