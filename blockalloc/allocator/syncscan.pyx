"""Where scans of each relation have got to, so that a new one can join them. After PostgreSQL's syncscan.c."""

cimport cython
from libc.stdint cimport uint64_t

from blockalloc.allocator.atomics cimport ba_fetch_add_relaxed, ba_load_relaxed, ba_store_relaxed
from blockalloc.allocator.mapping cimport Mapping

import operator
import os

from blockalloc.allocator.region import Region
from blockalloc.allocator.schedule import MAX_BLOCKS
from blockalloc.core.errors import StaleHandleError, check_int

KIND = "sync table"
cdef dict default_tables = {}


cdef Location *ss_search(Locations *table, uint64_t key) noexcept nogil:
    # The entry for `key`, inserted at block 0 if unknown, and now the newest.
    #
    # Ordering: relaxed throughout. These are hints, and publish nothing.
    cdef Location *entry = &table.entries[0]
    cdef int index
    for index in range(SYNC_SCAN_NELEM):
        if ba_load_relaxed(&table.entries[index].key) == key:
            entry = &table.entries[index]
            break
        if ba_load_relaxed(&table.entries[index].stamp) < ba_load_relaxed(&entry.stamp):
            entry = &table.entries[index]
    else:
        ba_store_relaxed(&entry.block, 0)
        ba_store_relaxed(&entry.key, key)
    ba_store_relaxed(&entry.stamp, ba_fetch_add_relaxed(&table.clock, 1) + 1)
    return entry


cdef uint64_t ss_get_location(Locations *table, uint64_t key, uint64_t nblocks) noexcept nogil:
    cdef uint64_t block = ba_load_relaxed(&ss_search(table, key).block)
    return block if block < nblocks else 0


cdef void ss_report_location(Locations *table, uint64_t key, uint64_t block) noexcept nogil:
    if block % SYNC_SCAN_REPORT_INTERVAL == 0:
        ba_store_relaxed(&ss_search(table, key).block, block)


def hash_key(key):
    """A number other than 0 that stands for `key` in every process."""
    from hashlib import blake2b  # slow to import, and most scans have no key

    if isinstance(key, str):
        tagged = b"s" + key.encode("utf-8", "surrogatepass")
    elif isinstance(key, bytes):
        tagged = b"b" + key
    elif hasattr(key, "__index__"):
        tagged = b"i" + hex(operator.index(key)).encode()
    else:
        raise TypeError(f"key must be an int, str or bytes that names the relation, not {key!r}")
    return int.from_bytes(blake2b(tagged, digest_size=8).digest(), "little") or 1


def region_of(table):
    """None for anything but an initialised SyncScanTable."""
    return (<SyncScanTable>table)._region if isinstance(table, SyncScanTable) else None


def table_over(region):
    cdef SyncScanTable table = SyncScanTable.__new__(SyncScanTable)
    table._region = region
    return table


@cython.final
cdef class SyncScanTable:
    """The latest scan positions of 20 relations, shared with the processes that the table is passed to."""

    cdef readonly object _region

    def __init__(self):
        self._region = Region.create(KIND, sizeof(Locations) // 8)

    @staticmethod
    def default():
        """The table that all of this user's processes on this machine share."""
        place = os.environ.get("BLOCKALLOC_SHM_DIR")
        attempts = 3  # each loss of the race to create it is another's win, so the next attach succeeds
        while place not in default_tables:
            try:
                region = Region.attach(KIND, "default")
            except StaleHandleError:
                try:
                    region = Region.create(KIND, sizeof(Locations) // 8, name="default")
                except FileExistsError:
                    attempts -= 1
                    if attempts:
                        continue
                    region = Region.attach(KIND, "default")
                region.disown()
            default_tables.setdefault(place, table_over(region))
        return default_tables[place]

    def get_location(self, key, nblocks):
        """The block at which a scan of `key` should start: the last one reported, if below `nblocks`, else 0."""
        cdef Mapping mapping = self.mapping()
        return ss_get_location(
            <Locations *>mapping.state(sizeof(Locations)), hash_key(key), check_int("nblocks", nblocks, 0, MAX_BLOCKS)
        )

    def report_location(self, key, block):
        """Note that a scan of `key` has reached `block`. Only multiples of 16 are kept."""
        cdef Mapping mapping = self.mapping()
        ss_report_location(
            <Locations *>mapping.state(sizeof(Locations)), hash_key(key), check_int("block", block, 0, MAX_BLOCKS)
        )

    cdef Mapping mapping(self):
        if self._region is None:
            raise ValueError("this SyncScanTable was never initialised; call SyncScanTable()")
        return self._region.mapping()

    def __reduce__(self):
        return table_over, (self._region,)
