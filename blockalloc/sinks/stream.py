"""The sinks of `map` and `iter`, which hand results to the consumer as they come."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from blockalloc.core.results import dump_result, load_results
from blockalloc.core.weights import Scale
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import Sink

if TYPE_CHECKING:
    from blockalloc.steps.chainbatch import ChainBatch

# Records leave a worker a few at a time, so that each is freed while it is still in the CPU cache.
_GROUP_BYTES, _MAX_GROUP = 64 << 10, 512
_RESULT_BYTES = 4 << 20


class MapSink(Sink):
    """Gives the function's result for each batch."""

    def __init__(self, fn: Callable[[Any], Any], ordered: bool) -> None:
        super().__init__(fn, Flow(ordered, backpressure=True))


class IterSink(MapSink):
    """Gives the records, which it `pickles` if they come from other processes."""

    def __init__(self, ordered: bool, pickles: bool) -> None:
        super().__init__(functools.partial(_gather, None if pickles else Scale()), ordered)
        self._pickles = pickles

    def commit(self, report: Report) -> Iterable[Any]:
        for result in report.values():
            return itertools.chain.from_iterable(load_results(io.BytesIO(result)) if self._pickles else result)
        return ()


class _Groups(list[Any]):
    nbytes = 0


def _gather(scale: Scale | None, batch: "ChainBatch") -> bytes | _Groups:
    """A batch's records, in groups. With no `scale`, they are pickled."""
    records, groups, size = iter(batch), _Groups(), 1
    while group := list(itertools.islice(records, size)):
        groups.append(group if scale else dump_result(group))
        nbytes = scale.weigh(group, _RESULT_BYTES) if scale else len(groups[-1])
        groups.nbytes += nbytes
        size = max(1, min(4 * size, len(group) * _GROUP_BYTES // nbytes, _MAX_GROUP))
        if groups.nbytes > _RESULT_BYTES:
            batch.slice.end_here()
    return groups if scale else b"".join(groups)
