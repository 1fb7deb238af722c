"""Source.head. It has no workers and no reports, so that it reads and computes no more than it needs."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from blockalloc.core.notices import Warner
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import Claims
from blockalloc.steps.chain import Chain
from blockalloc.steps.inline import run_inline


def head(scan: Scan, chain: Chain, count: int) -> list[Any]:
    records: list[Any] = []
    with contextlib.closing(scan), contextlib.closing(BatchReader(scan, None, Flow(backpressure=True))) as batches:
        for _, _, batch, _ in run_inline(scan, chain, _read(batches), lambda: count - len(records)) if count else ():
            records.extend(itertools.islice(batch or (), count - len(records)))
            if len(records) == count:
                break
        Warner().warn(scan.notices() | batches.notices)
    return records


def _read(batches: BatchReader) -> Iterator[tuple[int, Any]]:
    for span in batches.scan.spans_of(batches.scan.gaps()):
        batches.follow(Claims(batches.scan, [span]), {})
        while batches.advance():
            if (batch := batches.read()) is not None:
                yield span.part, batch
                batches.sizer.observe(batches.scan.size_of(batch), 0.01, 0)
