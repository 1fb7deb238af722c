"""Source.iter and Source.head."""

import contextlib
import functools
import io
import itertools
from collections.abc import Generator, Iterator
from typing import Any

from blockalloc.core.notices import Warner
from blockalloc.core.results import dump_result, load_results
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import Claims
from blockalloc.runtime.worker.weights import Scale
from blockalloc.sinks.stream import map_batches
from blockalloc.steps.badrecords import locate
from blockalloc.steps.chain import ChainBatch

# Records leave a worker a few at a time, so that each is freed while it is still in the CPU cache.
_GROUP_BYTES, _MAX_GROUP = 64 << 10, 512
_RESULT_BYTES = 4 << 20


class _Groups(list[Any]):
    nbytes = 0


def iterate(scan: Scan, ordered: bool, settings: Settings) -> Generator[Any, None, None]:
    pickles = not settings.in_caller
    gather = functools.partial(_gather, None if pickles else Scale())
    with BriefTraceback(), contextlib.closing(map_batches(scan, gather, ordered, settings)) as results:
        for result in results:
            for group in load_results(io.BytesIO(result)) if pickles else result:
                yield from group


def _gather(scale: Scale | None, batch: ChainBatch) -> bytes | _Groups:
    """With no `scale`, they are pickled."""
    records, groups, size = iter(batch), _Groups(), 1
    while group := list(itertools.islice(records, size)):
        groups.append(group if scale else dump_result(group))
        nbytes = scale.weigh(group, _RESULT_BYTES) if scale else len(groups[-1])
        groups.nbytes += nbytes
        size = max(1, min(4 * size, len(group) * _GROUP_BYTES // nbytes, _MAX_GROUP))
        if groups.nbytes > _RESULT_BYTES:
            batch.slice.loop.end_here()
    return groups if scale else b"".join(groups)


def head(scan: Scan, count: int) -> list[Any]:
    with contextlib.closing(scan), contextlib.closing(BatchReader(scan, None, True)) as batches:
        records = list(itertools.islice(_serially(scan, batches), count))
        Warner().warn(scan.notices() | batches.notices)
    return records


def _serially(scan: Scan, batches: BatchReader) -> Iterator[Any]:
    assert scan.chain
    for span in scan.spans_of(scan.gaps()):
        batches.follow(Claims(scan, [span]), {})
        while batches.advance():
            if (batch := batches.read()) is None:
                continue
            slice = scan.chain.slice(span.part, batch, True)
            yield from slice.begin(None) or ()
            if fatal := slice.finish().fatal:
                scan.annotate(fatal.error, locate(fatal))
                raise fatal.error
            batches.sizer.observe(batch.stop - batch.start, 0.01, 0)
