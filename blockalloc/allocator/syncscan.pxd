from libc.stdint cimport uint64_t


cdef enum:
    SYNC_SCAN_NELEM = 20
    SYNC_SCAN_REPORT_INTERVAL = 16


cdef struct Location:
    uint64_t key    # 0: never used
    uint64_t block
    uint64_t stamp  # the clock at its last use; the oldest entry is evicted


# No lock, so that a death leaves nothing held. Racing writers can tear or duplicate an entry, which costs a scan its
# place in the cache and never a block: readers clamp what they find. All zero is the empty table.
cdef struct Locations:
    uint64_t clock
    Location entries[<int>SYNC_SCAN_NELEM]


cdef uint64_t ss_get_location(Locations *table, uint64_t key, uint64_t nblocks) noexcept nogil
cdef void ss_report_location(Locations *table, uint64_t key, uint64_t block) noexcept nogil
