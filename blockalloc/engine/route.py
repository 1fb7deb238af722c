"""From gaps in the input to blocks of a ParallelScan, and from a worker's blocks back to spans."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from typing import Self

from blockalloc.allocator.scan import capped_scan
from blockalloc.allocator.schedule import MAX_BLOCKS, Schedule
from blockalloc.allocator.syncscan import SyncScanTable
from blockalloc.engine.machine import total_memory
from blockalloc.engine.options import Settings
from blockalloc.engine.pace import Pace, full_run_bytes
from blockalloc.formats.plan import BLOCK_BYTES, END, Plan, Span

_MAX_CLAIM_BYTES = 256 << 20
# PostgreSQL's cap, for workers that count on each other's reads still being cached: synchronised scans, and CSV.
_MAX_CLOSE_CLAIM_BYTES = 64 << 20
_TYPICAL_COMPRESSION = 8


class Route:
    """One pass over `gaps`. It pickles; only its creator closes it."""

    def __init__(
        self, plan: Plan, gaps: list[Span], settings: Settings, workers: int, ordered: bool, open_ended: bool = False
    ) -> None:
        """`workers` is only a guess if the route is `open_ended`."""
        self.gaps = gaps
        self.block_bytes = max(part.block for part in plan.parts) or BLOCK_BYTES
        self.run_blocks = max(1, full_run_bytes(plan, settings.batch_bytes) // self.block_bytes)
        # An ordered claim is one full batch, and so at most one streamed part, which is padded out to fill it.
        cap = self.run_blocks if ordered else MAX_BLOCKS
        counts = (count_blocks(plan, gap, self.run_blocks if ordered else 1) for gap in gaps)
        self.first_blocks = list(itertools.accumulate(counts, initial=0))
        nblocks = self.first_blocks[-1]
        if nblocks > MAX_BLOCKS:
            raise ValueError(
                f"the input has {nblocks} blocks and a scan at most {MAX_BLOCKS}; scan fewer files at once"
            )

        sync = not ordered and _wants_sync(plan, settings) and gaps == plan.spans()
        max_claim_bytes = _MAX_CLOSE_CLAIM_BYTES if sync or plan.memo_words else _MAX_CLAIM_BYTES
        schedule = settings.schedule or self._default_schedule(nblocks, workers, max_claim_bytes, settings)
        table, key = (SyncScanTable.default(), plan.identity()) if sync else (None, None)
        nslots = (MAX_BLOCKS if open_ended else workers) if settings.steal else 0
        self.scan = capped_scan(nblocks, schedule, cap, nslots, table, key)

    def locate(self, block: int) -> tuple[Span, int, int]:
        """The gap that holds a block, and how many of the gap's blocks come before and after it."""
        index = bisect_right(self.first_blocks, block) - 1
        return self.gaps[index], block - self.first_blocks[index], self.first_blocks[index + 1] - block - 1

    def _default_schedule(self, nblocks: int, workers: int, max_claim_bytes: int, settings: Settings) -> Schedule:
        max_runs = max(1, max_claim_bytes // (self.run_blocks * self.block_bytes))
        # Each claim restarts the kernel's readahead, so there are few, and fewer still if stealing evens them out.
        divisor = workers if settings.steal or workers == 1 else 4 * workers
        if settings.batch_bytes is None:
            return Schedule.guided(divisor, max_runs * self.run_blocks)
        # Whole batches of the size that was asked for, with no tail of small ones.
        runs = max(1, min(nblocks // (divisor * self.run_blocks), max_runs))
        return Schedule.fixed(max(1, min(runs * self.run_blocks, -(-nblocks // workers))))


def count_blocks(plan: Plan, gap: Span, per_stream: int = 1) -> int:
    part = plan.parts[gap.part]
    if part.streamed:
        return per_stream
    return (gap.stop - 1 - part.origin) // part.block - (gap.start - part.origin) // part.block + 1


def _wants_sync(plan: Plan, settings: Settings) -> bool:
    if settings.sync is not None:
        return settings.sync
    # PostgreSQL's rule. Not for CSV, where starting in the middle can cost a pass over the first part.
    return not plan.memo_words and sum(part.size for part in plan.parts) > total_memory() // 4


def _span_of(plan: Plan, gap: Span, place: int, count: int) -> Span:
    """The bytes of `count` blocks of a gap, from its block `place` on."""
    part = plan.parts[gap.part]
    start = gap.start - (gap.start - part.origin) % part.block + place * part.block
    return Span(gap.part, max(start, gap.start), min(start + count * part.block, gap.stop))


def chunk_spans(plan: Plan, route: Route, least_bytes: int) -> Iterator[list[Span]]:
    """The whole route in order, a claim at a time but `least_bytes` at least. A streamed part ends its group."""
    spans: list[Span] = []
    size = 0
    for chunk in iter(route.scan.worker().next_chunk, None):
        block = chunk.start
        while block < chunk.stop:
            gap, place, following = route.locate(block)
            count = min(1 + following, chunk.stop - block)
            block += count
            span = gap if plan.parts[gap.part].streamed else _span_of(plan, gap, place, count)
            size += min(span.stop - span.start, plan.parts[gap.part].size * _TYPICAL_COMPRESSION)
            if spans and (spans[-1].part, spans[-1].stop) == span[:2]:
                span = spans.pop()._replace(stop=span.stop)
            spans.append(span)
            if size >= least_bytes and (block == chunk.stop or span.stop == END):
                yield spans
                spans, size = [], 0
    if spans:
        yield spans


class Walk:
    """One worker's spans along a route, each as long as `pace` then asks for. A streamed part comes whole."""

    def __init__(self, plan: Plan, route: Route, pace: Pace) -> None:
        self.worker = route.scan.worker()
        self.inherited = range(0)  # blocks that another worker gave up; they come first
        self.claim_stop = 0  # where the worker's claim ends in the part of the latest span
        self._plan = plan
        self._route = route
        self._pace = pace

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Span:
        while True:
            inheriting = bool(self.inherited)
            extend = self._take_inherited if inheriting else self.worker._extend
            block = self.inherited.start if inheriting else next(self.worker)
            self.inherited = self.inherited[1:]
            gap, place, following = self._route.locate(block)
            part = self._plan.parts[gap.part]
            if not part.streamed:
                count = 1 + extend(min(max(0, self._pace.run_bytes // part.block - 1), following))
                span = _span_of(self._plan, gap, place, count)
                self.claim_stop = min(span.stop + self.worker._unread() * part.block, gap.stop)
                return span
            extend(following)
            if place == 0:
                return gap

    def give_up(self) -> list[range]:
        """The blocks that this worker holds and has not begun."""
        runs = [self.inherited]
        while self.worker._unread() and (run := self.worker.next_chunk()):
            runs.append(run)
        return list(filter(None, runs))

    def _take_inherited(self, limit: int) -> int:
        taken, self.inherited = self.inherited[:limit], self.inherited[limit:]
        return len(taken)
