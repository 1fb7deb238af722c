# The state of a parallel scan. A *position* is a place in scan order; its block is (position + startblock) % nblocks.
#
# Invariant: each position below numblocks is in exactly one place. It is beyond the counter, or in one worker's unread
# range, or in the hands of a worker that has just claimed or stolen it, or already returned to one caller.

from libc.stdint cimport int64_t, uint64_t

from blockalloc.allocator.atomics cimport ba_load_relaxed
from blockalloc.allocator.syncscan cimport Locations


cdef enum:
    STEAL_SLOTS = 1024  # later workers keep their range to themselves: they can steal, but cannot be robbed


# Words that change often get 128 bytes each, because x86-64 and Arm64 fetch cache lines in pairs.
cdef struct Slot:
    uint64_t unread  # a worker's range of positions: next << 32 | stop
    uint64_t padding[15]


cdef struct SharedScan:  # ParallelBlockTableScanDescData; all zero is a scan that has not begun
    uint64_t phs_mutex
    uint64_t phs_startblock  # plus 1, so that 0 can mean "not chosen"
    uint64_t pass_number     # goes up at each reinitialize
    uint64_t slots_taken
    uint64_t padding[12]
    uint64_t phs_nallocated  # the counter; overshoots numblocks by at most one chunk a worker
    uint64_t counter_padding[15]
    Slot slots[<int>STEAL_SLOTS]  # only the first ScanSettings.nslots of them exist


cdef struct ScanSettings:  # fixed at creation; each worker has a private copy
    uint64_t nblocks
    uint64_t first_size
    uint64_t max_size
    uint64_t divisor
    uint64_t ramp_down
    uint64_t nslots  # 0: no stealing
    uint64_t sync_key
    uint64_t numblocks   # how many positions there are: nblocks, unless the scan is of a range
    uint64_t startblock  # plus 1 if it was given, else 0


cdef struct WorkerState:  # ParallelBlockTableScanWorkerData
    SharedScan *shared
    Locations *sync_table  # NULL without synchronisation
    ScanSettings scan
    uint64_t startblock
    uint64_t pass_number
    uint64_t chunk_size
    uint64_t claim_stop    # one past the last position of the latest claim; may overhang numblocks
    uint64_t *slot         # where the unread range is kept if others may steal from it
    uint64_t next          # the unread range otherwise
    uint64_t stop
    uint64_t plain_stop    # `stop` if positions are block numbers and nobody is told of them, else 0
    bint counter_spent
    bint over
    uint64_t claims
    uint64_t steals


cdef bint table_block_parallelscan_startblock_init(WorkerState *worker) noexcept nogil
cdef int64_t table_block_parallelscan_nextpage(WorkerState *worker) noexcept nogil
cdef void table_block_parallelscan_reinitialize(SharedScan *shared, uint64_t nslots) noexcept nogil
cdef uint64_t take_run(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil
cdef uint64_t take_run_from_chunk(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil
cdef uint64_t count_unread(WorkerState *worker) noexcept nogil


cdef inline size_t shared_bytes(uint64_t nslots) noexcept nogil:
    return sizeof(SharedScan) - (<uint64_t>STEAL_SLOTS - nslots) * sizeof(Slot)


cdef inline int64_t nextpage(WorkerState *worker) noexcept nogil:
    # table_block_parallelscan_nextpage with its commonest case inlined, since a call between modules costs as much
    # again. Ordering: relaxed, as there.
    if worker.next < worker.plain_stop and ba_load_relaxed(&worker.shared.pass_number) == worker.pass_number:
        worker.next += 1
        return worker.next - 1
    return table_block_parallelscan_nextpage(worker)
