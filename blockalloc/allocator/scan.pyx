"""The shared half of a parallel scan: its creation, its travel between processes, and its end."""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from blockalloc.allocator.atomics cimport ba_load_relaxed
from blockalloc.allocator.claim cimport (
    STEAL_SLOTS,
    ScanSettings,
    SharedScan,
    shared_bytes,
    table_block_parallelscan_reinitialize,
)
from blockalloc.allocator.mapping cimport Mapping
from blockalloc.allocator.worker cimport Worker

import os

from blockalloc.allocator import syncscan
from blockalloc.allocator.region import Region
from blockalloc.allocator.schedule import MAX_BLOCKS, Schedule, check_schedule, sizing
from blockalloc.core.errors import StaleHandleError, check_int

cdef str KIND = "scan"


def scan_over(region):
    cdef ParallelScan scan = ParallelScan.__new__(ParallelScan)
    scan._region = region
    return scan


def capped_scan(nblocks, schedule, cap, nslots, sync, key):
    """A scan none of whose claims exceeds `cap` blocks, and whose first `nslots` workers can be robbed."""
    cdef ParallelScan scan = ParallelScan.__new__(ParallelScan)
    scan.create(nblocks, None, nblocks, sizing(schedule, nblocks, cap), min(nslots, STEAL_SLOTS), sync, key, None)
    return scan


@cython.final
cdef class ParallelScan:
    """Hands each of `nblocks` blocks to exactly one Worker, across threads and processes.

    With the defaults the sequence is PostgreSQL's, call for call. With `steal`, an idle worker takes half of another's
    unread blocks. With a SyncScanTable as `sync`, the scan starts where others of the same `key` have got to.
    With `startblock` or `numblocks`, it covers just that many blocks from there, wrapping round at the end.
    A scan pickles, and one with a `name` can be attached to. It lasts until its creator closes or drops it.
    """

    cdef readonly object _region
    cdef object table_region
    cdef bint closed
    cdef object __weakref__

    def __init__(
        self, nblocks, startblock=None, numblocks=None, *, schedule=Schedule.postgres(), steal=False, sync=None,
        key=None, name=None
    ):
        if self._region is not None:
            raise TypeError("this scan is already initialised; reinitialize() starts a new pass")
        nblocks = check_int("nblocks", nblocks, 0, MAX_BLOCKS)
        check_schedule(schedule)
        if sync is not None and (startblock is not None or numblocks is not None):
            raise ValueError("a scan of a block range cannot start where others have got to; leave out `sync`")
        if startblock is not None:
            startblock = check_int("startblock", startblock, 0, max(0, nblocks - 1))
        count = nblocks if numblocks is None else check_int("numblocks", numblocks, 0, nblocks)
        self.create(nblocks, startblock, count, sizing(schedule, count), STEAL_SLOTS if steal else 0, sync, key, name)

    cdef create(self, nblocks, startblock, numblocks, sizes, nslots, sync, key, name):
        cdef ScanSettings settings = ScanSettings(
            nblocks, sizes.first_size, sizes.max_size, sizes.divisor, sizes.ramp_down, nslots, 0, numblocks,
            0 if startblock is None else startblock + 1
        )
        table_address = b""
        if sync is not None:
            table = syncscan.region_of(sync)
            if table is None:
                raise TypeError(f"sync must be a SyncScanTable or None, not {sync!r}")
            if key is None:
                raise ValueError("sync needs a key: an int, str or bytes that names the relation")
            settings.sync_key = syncscan.hash_key(key)
            self.table_region = table
            table_address = table.nonce + os.fsencode(os.path.basename(table.path))
        packed = (<char *>&settings)[:sizeof(ScanSettings)]
        self._region = Region.create(KIND, shared_bytes(settings.nslots) // 8, packed + table_address, name)

    @staticmethod
    def attach(name):
        """The scan that another of this user's processes created with this `name`."""
        return scan_over(Region.attach(KIND, name))

    def worker(self):
        """A new Worker, for one thread. The first one fixes the start block."""
        cdef Mapping mapping = self.mapping()
        cdef ScanSettings settings = read_settings(mapping)
        cdef Worker worker = Worker.__new__(Worker)
        worker.join(self, &self.closed, &settings, mapping, self.sync_table(mapping))
        return worker

    @property
    def nblocks(self):
        """The size of the relation, in blocks."""
        return read_settings(self.mapping()).nblocks

    @property
    def startblock(self):
        """The block at which the scan starts and wraps round to; if not given, None until the first worker fixes it."""
        cdef Mapping mapping = self.mapping()
        cdef uint64_t stored = ba_load_relaxed(&(<SharedScan *>mapping.state(shared_bytes(0))).phs_startblock)
        stored = stored or read_settings(mapping).startblock
        return stored - 1 if stored else None

    def reinitialize(self):
        """Begin a new pass from the same start block. No worker may be running; the old pass's Workers stay over."""
        cdef Mapping mapping = self.mapping()
        cdef uint64_t nslots = read_settings(mapping).nslots
        table_block_parallelscan_reinitialize(<SharedScan *>mapping.state(shared_bytes(nslots)), nslots)

    def close(self):
        """Give up this handle. After its creator closes, nobody can attach; those already attached carry on."""
        self.closed = True
        self.table_region = None
        if self._region is not None:
            self._region.close()

    def __enter__(self):
        self.mapping()
        return self

    def __exit__(self, *exc_info):
        self.close()

    def __reduce__(self):
        return scan_over, (self._region,)

    cdef Mapping mapping(self):
        if self._region is None:
            raise ValueError("this ParallelScan was never initialised; call ParallelScan(nblocks)")
        return self._region.mapping()

    cdef Mapping sync_table(self, Mapping mapping):
        address = mapping.settings[sizeof(ScanSettings):]
        if not address:
            return None
        with cython.critical_section(self):
            region = self.table_region
        if region is None:
            path = os.path.join(os.path.dirname(self._region.path), os.fsdecode(address[16:]))
            region = Region(syncscan.KIND, path, address[:16])
            with cython.critical_section(self):
                self.table_region = region
        try:
            return region.mapping()
        except StaleHandleError:
            return None  # positions are hints, so the scan goes on without them


cdef ScanSettings read_settings(Mapping mapping) except *:
    cdef ScanSettings settings
    if <size_t>len(mapping.settings) >= sizeof(ScanSettings):
        memcpy(&settings, <char *>mapping.settings, sizeof(ScanSettings))
        sizes_fit = settings.nblocks <= MAX_BLOCKS and 0 < settings.first_size <= settings.max_size <= MAX_BLOCKS
        if sizes_fit and settings.numblocks <= settings.nblocks and settings.nslots <= STEAL_SLOTS:
            return settings
    raise StaleHandleError("the scan's shared state is corrupt: its settings are out of range. Create it afresh.")
