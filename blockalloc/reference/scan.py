"""The specification of a parallel scan, one block at a time. The default rules are PostgreSQL's (14 and later)."""

from collections.abc import Hashable, MutableSequence
from typing import Any, Self


class SyncScanTable:
    """The latest reported block of the 20 most recently used relations."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, int] = {}  # oldest first

    def get_location(self, key: Hashable, nblocks: int) -> int:
        block = self._blocks.get(key, 0)
        self._remember(key, block)
        return block if block < nblocks else 0

    def report_location(self, key: Hashable, block: int) -> None:
        if block % 16 == 0:
            self._remember(key, block)

    def _remember(self, key: Hashable, block: int) -> None:
        self._blocks.pop(key, None)
        self._blocks[key] = block
        if len(self._blocks) > 20:
            del self._blocks[next(iter(self._blocks))]


class ParallelScan:
    """`schedule` is a blockalloc Schedule, of which only the name and the arguments are read."""

    def __init__(
        self,
        nblocks: int,
        startblock: int | None = None,
        numblocks: int | None = None,
        *,
        schedule: Any = None,
        steal: bool = False,
        sync: SyncScanTable | None = None,
        key: Hashable = None,
    ) -> None:
        if sync is not None and (startblock, numblocks) != (None, None):
            raise ValueError("a block range cannot be synchronised")
        self.nblocks = nblocks
        self.startblock = startblock
        self._numblocks = nblocks if numblocks is None else numblocks
        self._schedule = ("postgres",) if schedule is None else (schedule._kind, *schedule._arguments)
        self._steal = steal
        self._sync = sync
        self._key = key
        self._counter = 0
        self._workers: list[Worker] = []

    def worker(self) -> "Worker":
        if self.startblock is None:
            self.startblock = self._sync.get_location(self._key, self.nblocks) if self._sync else 0
        self._workers.append(Worker(self, self.startblock))
        return self._workers[-1]

    def reinitialize(self) -> None:
        for worker in self._workers:
            worker._over = True
        self._workers = []
        self._counter = 0

    def _report(self, block: int) -> None:
        if self._sync:
            self._sync.report_location(self._key, block)


class Worker:
    def __init__(self, scan: ParallelScan, startblock: int) -> None:
        self._scan = scan
        self._startblock = startblock
        self._unread = range(0)  # positions in scan order, all below numblocks
        self._claim = range(0)  # the latest claim, which may overhang the end
        self._ramping_down = False
        self._counter_spent = False
        self._over = False
        self.chunk_size = self._next_chunk_size()

    def nextpage(self) -> int | None:
        if not self._over and not self._unread:
            self._unread = self._claim_chunk() or self._steal_chunk()
            if not self._unread:
                self._over = True
                if self._scan._steal:
                    self._scan._report(self._startblock)
        if self._over:
            return None
        block = self._block_at(self._unread[0])
        self._unread = self._unread[1:]
        self._scan._report(block)
        return block

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        block = self.nextpage()
        if block is None:
            raise StopIteration
        return block

    def next_chunk(self, limit: int | None = None) -> range | None:
        first = self.nextpage()
        if first is None:
            return None
        count = 1
        while self._unread and count != limit and self._block_at(self._unread[0]) == first + count:
            self.nextpage()
            count += 1
        return range(first, first + count)

    def fill(self, out: MutableSequence[int]) -> int:
        count = 0
        for block in self:
            out[count] = block
            count += 1
            if count == len(out) or not self._unread:
                break
        return count

    def _block_at(self, position: int) -> int:
        return (position + self._startblock) % self._scan.nblocks

    def _claim_chunk(self) -> range:
        scan = self._scan
        if self._counter_spent:
            return range(0)
        if scan._numblocks not in self._claim:
            self.chunk_size = self._next_chunk_size()
            self._claim = range(scan._counter, scan._counter + self.chunk_size)
            scan._counter += self.chunk_size
            if self._claim.start < scan._numblocks:
                return range(self._claim.start, min(self._claim.stop, scan._numblocks))
        if scan._numblocks in self._claim:  # whoever draws the position just past the end reports the start
            scan._report(self._startblock)
        self._counter_spent = True
        return range(0)

    def _steal_chunk(self) -> range:
        if not self._scan._steal:
            return range(0)
        victim = max(self._scan._workers[:1024], key=lambda worker: len(worker._unread))
        half = len(victim._unread) // 2
        victim._unread, stolen = victim._unread[:half], victim._unread[half:]
        return stolen

    def _next_chunk_size(self) -> int:
        numblocks = self._scan._numblocks
        match self._scan._schedule:
            case "fixed", int(size):
                return size
            case "static", int(workers):
                return max(1, (numblocks + workers - 1) // workers)
            case "guided", int(divisor), int(max_size):
                return max(1, min((numblocks - self._scan._counter) // divisor, max_size))
            case "ramp", int(max_size):
                return self._ramp(max_size) if self._claim else 1
        size = 1
        while size < numblocks // 2048 and size < 8192:
            size *= 2
        return self._ramp(size) if self._claim else size

    def _ramp(self, max_size: int) -> int:
        """Halve within 64 chunks of the end, and never grow again. Otherwise double, unless that would be too near."""

        def near_end(size: int) -> bool:
            return self._claim[-1] > max(0, self._scan._numblocks - 64 * size)

        if self.chunk_size > 1 and near_end(self.chunk_size):
            self._ramping_down = True
            return self.chunk_size // 2
        doubled = min(2 * self.chunk_size, max_size)
        return self.chunk_size if self._ramping_down or near_end(doubled) else doubled
