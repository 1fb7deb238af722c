"""Simulations over the oracle, for what two cores and a large cache cannot show. Claims and steals take no time."""

import heapq
from collections import OrderedDict
from typing import Any

from blockalloc import reference


def finishing_time(nblocks: int, costly: range, cost: int, workers: int, **options: Any) -> int:
    """When the last worker is done, if a block takes 1, or `cost` if it is in `costly`."""
    scan = reference.ParallelScan(nblocks, **options)
    crew = [scan.worker() for _ in range(workers)]
    free_at = [(0, index) for index in range(workers)]
    while free_at:
        now, index = free_at[0]
        block = crew[index].nextpage()
        if block is None:
            heapq.heappop(free_at)
        else:
            heapq.heapreplace(free_at, (now + (cost if block in costly else 1), index))
    return now


def device_reads(nblocks: int, scans: int, stagger: float, cache_blocks: int, workers: int, sync: bool) -> int:
    """The misses of an LRU cache, if each scan starts `stagger` of a scan after the last and all keep one pace."""
    options = {"sync": reference.SyncScanTable(), "key": "relation"} if sync else {}
    starts = {round(number * stagger * nblocks / workers) for number in range(scans)}
    cache: OrderedDict[int, None] = OrderedDict()
    active, reads, tick = [], 0, 0
    while active or tick <= max(starts):
        if tick in starts:
            scan = reference.ParallelScan(nblocks, **options)
            active += [scan.worker() for _ in range(workers)]
        for worker in list(active):
            block = worker.nextpage()
            if block is None:
                active.remove(worker)
                continue
            reads += block not in cache
            cache[block] = None
            cache.move_to_end(block)
            if len(cache) > cache_blocks:
                cache.popitem(last=False)
        tick += 1
    return reads
