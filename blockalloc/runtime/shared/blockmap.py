"""From gaps in the input to the blocks of a ParallelScan."""

import itertools
from bisect import bisect_right

from blockalloc.allocator.scan import capped_scan
from blockalloc.allocator.schedule import MAX_BLOCKS, Schedule
from blockalloc.allocator.syncscan import SyncScanTable
from blockalloc.core.machine import total_memory
from blockalloc.core.spans import Gap, Span, first_of
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow, Settings

_MAX_CLAIM_BYTES = 256 << 20
# PostgreSQL's cap, for workers that count on each other's reads still being cached: synchronised scans, and CSV.
_MAX_CLOSE_CLAIM_BYTES = 64 << 20


def count_blocks(scan: Scan, gap: Gap, padding: int) -> int:
    if isinstance(gap, range):
        return len(gap) * padding
    return scan.parts[gap.part].count_blocks(gap.start, gap.stop, padding)


class BlockMap:
    """One pass over `gaps`. It pickles; only its creator closes its allocator."""

    def __init__(
        self, scan: Scan, gaps: list[Gap], settings: Settings, workers: int, flow: Flow, open_ended: bool = False
    ) -> None:
        """`workers` is only a guess if the pass is `open_ended`."""
        self._gaps, self._followers = _group(scan, gaps)
        run_bytes = scan.full_run_bytes(settings.batch_bytes, flow.batch_scale)
        self.run_blocks = min(max(1, run_bytes // scan.block_bytes), MAX_BLOCKS)
        self.claim_bytes = self.run_blocks * scan.block_bytes
        # An ordered claim is one full batch, and so at most one gap that cannot be divided, which is padded to fill it.
        cap, padding = (self.run_blocks, self.run_blocks) if flow.ordered else (MAX_BLOCKS, 1)
        self._padding = padding
        counts = (count_blocks(scan, gap, padding) for gap in self._gaps)
        self._first_blocks = list(itertools.accumulate(counts, initial=0))
        nblocks = self._first_blocks[-1]
        self.bytes_per_worker = nblocks * scan.block_bytes // workers
        self.most_claims = sum(count_blocks(scan, gap, 1) for gap in self._gaps)
        if nblocks > MAX_BLOCKS:
            raise ValueError(
                f"the input has {nblocks} blocks and a scan at most {MAX_BLOCKS}; scan fewer files at once"
            )

        sync = not flow.ordered and _wants_sync(scan, settings) and gaps == scan.gaps()
        max_claim_bytes = _MAX_CLOSE_CLAIM_BYTES if sync or scan.looks_back else _MAX_CLAIM_BYTES
        schedule = settings.schedule or self._default_schedule(nblocks, workers, max_claim_bytes, settings)
        table, key = (SyncScanTable.default(), scan.identity()) if sync else (None, None)
        nslots = (MAX_BLOCKS if open_ended else workers) if settings.steal else 0
        self.allocator = capped_scan(nblocks, schedule, cap, nslots, table, key)

    def locate(self, scan: Scan, block: int) -> tuple[Span, int, int]:
        """The gap that holds a block, its first block, and the block after its last."""
        index = bisect_right(self._first_blocks, block) - 1
        gap, first = self._gaps[index], self._first_blocks[index]
        if isinstance(gap, range):
            place = (block - first) // self._padding
            return scan.whole(gap[place]), first + place * self._padding, first + (place + 1) * self._padding
        return gap, first, self._first_blocks[index + 1]

    def followers(self, part: int, start: int) -> list[Span]:
        """The gaps that have no blocks, because they go with the one that begins there."""
        return self._followers.get((part, start), [])

    def _default_schedule(self, nblocks: int, workers: int, max_claim_bytes: int, settings: Settings) -> Schedule:
        max_runs = max(1, max_claim_bytes // self.claim_bytes)
        # Each claim restarts the kernel's readahead, so there are few, and fewer still if stealing evens them out.
        divisor = workers if settings.steal or workers == 1 else 4 * workers
        if settings.batch_bytes is None:
            return Schedule.guided(divisor, max_runs * self.run_blocks)
        # Whole batches of the size that was asked for, with no tail of small ones.
        runs = max(1, min(nblocks // (divisor * self.run_blocks), max_runs))
        return Schedule.fixed(max(1, min(runs * self.run_blocks, -(-nblocks // workers))))


def _group(scan: Scan, gaps: list[Gap]) -> tuple[list[Gap], dict[tuple[int, int], list[Span]]]:
    leaders: list[Gap] = []
    followers = {}
    for part, found in itertools.groupby(gaps, lambda gap: first_of(gap)[0]):
        of_part = list(found)
        for leader, *others in scan.parts[part].group(of_part) if isinstance(of_part[0], Span) else [of_part]:
            leaders.append(leader)
            if others:
                followers[first_of(leader)] = others
    return leaders, followers  # type: ignore[return-value]


def _wants_sync(scan: Scan, settings: Settings) -> bool:
    if settings.sync is not None:
        return settings.sync
    # PostgreSQL's rule, unless starting in the middle can cost a pass over the beginning.
    return not (scan.looks_back or scan.is_remote) and scan.total_bytes() > total_memory() // 4
