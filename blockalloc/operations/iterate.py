"""Source.iter and Source.head."""

import contextlib
import functools
import io
import itertools
from collections.abc import Generator, Iterator
from typing import Any

from blockalloc.engine.badrecords import locate
from blockalloc.engine.batches import BatchReader
from blockalloc.engine.claims import Claims
from blockalloc.engine.notices import Warner
from blockalloc.engine.options import Settings
from blockalloc.engine.results import dump_result, load_results
from blockalloc.engine.tracebacks import BriefTraceback
from blockalloc.engine.weights import Scale
from blockalloc.formats.chain import ChainBatch
from blockalloc.inputs.plan import Plan
from blockalloc.operations.map import map_batches

# Records leave a worker a few at a time, so that each is freed while it is still in the CPU cache.
_GROUP_BYTES, _MAX_GROUP = 64 << 10, 512
_RESULT_BYTES = 4 << 20


class _Groups(list[Any]):
    nbytes = 0


def iterate(plan: Plan, ordered: bool, settings: Settings) -> Generator[Any, None, None]:
    pickles = not settings.in_caller
    gather = functools.partial(_gather, None if pickles else Scale())
    with BriefTraceback(), contextlib.closing(map_batches(plan, gather, ordered, settings)) as results:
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


def head(plan: Plan, count: int) -> list[Any]:
    with contextlib.closing(plan), contextlib.closing(BatchReader(plan, None, True)) as batches:
        records = list(itertools.islice(_serially(plan, batches), count))
        Warner().warn(plan.notices() | batches.notices)
    return records


def _serially(plan: Plan, batches: BatchReader) -> Iterator[Any]:
    assert plan.chain
    for span in plan.spans_of(plan.gaps()):
        batches.follow(Claims(plan, [span]), {})
        while batches.advance():
            if (batch := batches.read()) is None:
                continue
            slice = plan.chain.slice(span.part, batch, True)
            yield from slice.begin(None) or ()
            if fatal := slice.finish().fatal:
                plan.annotate(fatal.error, locate(fatal))
                raise fatal.error
            batches.sizer.observe(batch.stop - batch.start, 0.01, 0)
