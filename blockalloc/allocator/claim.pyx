"""Who gets which block: PostgreSQL's table_block_parallelscan_* functions (tableam.c), plus stealing.

Nothing here needs the GIL. reference/scan.py states the same rules for one process.
"""

from libc.stdint cimport UINT32_MAX, int64_t, uint64_t
from posix.unistd cimport usleep

from blockalloc.allocator.atomics cimport (
    ba_cas_relaxed,
    ba_cpu_pause,
    ba_exchange_acquire,
    ba_fetch_add_relaxed,
    ba_load_acquire,
    ba_load_relaxed,
    ba_store_relaxed,
    ba_store_release,
)
from blockalloc.allocator.syncscan cimport SYNC_SCAN_REPORT_INTERVAL, ss_get_location, ss_report_location


cdef enum:
    PARALLEL_SEQSCAN_RAMPDOWN_CHUNKS = 64
    SPINS_PER_DELAY = 100
    FIRST_DELAY_US = 1000
    LAST_DELAY_US = 4000


cdef void spin_lock_acquire(uint64_t *mutex) noexcept nogil:
    # Spin, back off, and after 7 ms take the lock over. Its holder may be dead or stopped, and no liveness check
    # tells reliably. Two holders at once are harmless, because the one store that the lock guards is a CAS.
    #
    # Ordering: acquire, paired with the release in spin_lock_release.
    cdef int delay = FIRST_DELAY_US
    cdef int _spin
    while delay <= LAST_DELAY_US:
        for _spin in range(SPINS_PER_DELAY):
            if ba_load_relaxed(mutex) == 0 and ba_exchange_acquire(mutex, 1) == 0:
                return
            ba_cpu_pause()
        usleep(delay)
        delay *= 2
    ba_exchange_acquire(mutex, 1)


cdef inline void spin_lock_release(uint64_t *mutex) noexcept nogil:
    ba_store_release(mutex, 0)


cdef bint table_block_parallelscan_startblock_init(WorkerState *worker) noexcept nogil:
    # Join the scan, choosing its start block if nobody has. False if the shared start block is out of range.
    # The caller has zeroed `worker`, and set its shared, sync_table and scan.
    cdef SharedScan *shared = worker.shared
    cdef uint64_t proposal = worker.scan.startblock - (worker.scan.startblock != 0), unset = 0, index

    # Ordering: relaxed for the start block, which is a single word, set once.
    spin_lock_acquire(&shared.phs_mutex)
    if ba_load_relaxed(&shared.phs_startblock) == 0:
        if worker.sync_table != NULL:
            spin_lock_release(&shared.phs_mutex)  # a spinlock is held for a few instructions, never for a search
            proposal = ss_get_location(worker.sync_table, worker.scan.sync_key, worker.scan.nblocks)
            spin_lock_acquire(&shared.phs_mutex)
        ba_cas_relaxed(&shared.phs_startblock, &unset, proposal + 1)
    worker.startblock = ba_load_relaxed(&shared.phs_startblock) - 1
    spin_lock_release(&shared.phs_mutex)

    # Ordering: acquire, so that a worker of a new pass sees the reset counter and slots.
    worker.pass_number = ba_load_acquire(&shared.pass_number)
    worker.chunk_size = worker.scan.first_size
    resize_chunk(worker)
    if worker.scan.nslots:
        index = ba_fetch_add_relaxed(&shared.slots_taken, 1)
        if index < worker.scan.nslots:
            worker.slot = &shared.slots[index].unread
    return worker.startblock == 0 or worker.startblock < worker.scan.nblocks


cdef int64_t table_block_parallelscan_nextpage(WorkerState *worker) noexcept nogil:
    # The next block, or -1 when the scan is over.
    cdef uint64_t block
    return <int64_t>block if next_run(worker, 1, &block) else -1


cdef void table_block_parallelscan_reinitialize(SharedScan *shared, uint64_t nslots) noexcept nogil:
    # Only the counter is reset; the start block stays. Ordering: the release publishes the relaxed stores before it.
    cdef uint64_t index
    for index in range(nslots):
        ba_store_relaxed(&shared.slots[index].unread, 0)
    ba_store_relaxed(&shared.slots_taken, 0)
    ba_store_relaxed(&shared.phs_nallocated, 0)
    ba_store_release(&shared.pass_number, ba_load_relaxed(&shared.pass_number) + 1)


cdef uint64_t take_run(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil:
    # Up to `limit` consecutive blocks from block[0] on. Returns how many: 0 when the scan is over.
    return next_run(worker, limit, block)


cdef uint64_t take_run_from_chunk(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil:
    # Like take_run, but 0 as soon as this worker's chunk is used up.
    return next_run_in_chunk(worker, limit, block)


cdef inline uint64_t next_run(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil:
    # The one claim path. It is inline so that nextpage gets a copy in which `limit` is the constant 1.
    cdef uint64_t count = next_run_in_chunk(worker, limit, block)
    if count or worker.over:
        return count
    return next_run_in_new_chunk(worker, limit, block)


cdef inline uint64_t next_run_in_chunk(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil:
    cdef uint64_t first, count, unread

    # Ordering: relaxed. The caller of reinitialize promises that no worker is running.
    if worker.over or ba_load_relaxed(&worker.shared.pass_number) != worker.pass_number:
        worker.over = True
        return 0
    if worker.slot == NULL:
        first = worker.next
        count = run_length(worker, first, worker.stop, limit)
        worker.next = first + count
    else:
        # Ordering: relaxed. The word is the whole range and publishes nothing else, so whoever's CAS succeeds owns
        # what it cut off. For the same reason a value that comes back (ABA) means just what it meant before.
        unread = ba_load_relaxed(worker.slot)
        while True:
            first = unread >> 32
            count = run_length(worker, first, unread & UINT32_MAX, limit)
            if count == 0 or ba_cas_relaxed(worker.slot, &unread, unread + (count << 32)):
                break
    if count:
        block[0] = hand_out(worker, first, count)
    return count


cdef uint64_t next_run_in_new_chunk(WorkerState *worker, uint64_t limit, uint64_t *block) noexcept nogil:
    cdef uint64_t first = 0, stop = 0, count
    if not (claim(worker, &first, &stop) or (worker.scan.nslots and steal(worker, &first, &stop))):
        worker.over = True
        if worker.scan.nslots:  # stolen blocks have been reported since position nblocks was
            report_start(worker)
        return 0

    # The first run is taken before the rest is exposed, or thieves could pass one block round for ever.
    count = run_length(worker, first, stop, limit)
    if worker.slot == NULL:
        worker.next = first + count
        worker.stop = stop
        worker.plain_stop = stop if worker.startblock == 0 and worker.sync_table == NULL else 0
    else:
        ba_store_relaxed(worker.slot, (first + count) << 32 | stop)  # no thief writes to an empty slot
    block[0] = hand_out(worker, first, count)
    return count


cdef inline bint claim(WorkerState *worker, uint64_t *first, uint64_t *stop) noexcept nogil:
    # Reserve the next chunk of positions; False once none are left.
    cdef uint64_t numblocks = worker.scan.numblocks
    if worker.counter_spent:
        return False
    if worker.claim_stop > numblocks:
        first[0] = numblocks  # the latest chunk overhangs the end, so position numblocks is this worker's
    else:
        # Ordering: relaxed. Additions to one word form a single sequence, so no two workers get the same position.
        # Sizes are below 2^32 and a worker overshoots once, so the counter cannot wrap.
        resize_chunk(worker)
        first[0] = ba_fetch_add_relaxed(&worker.shared.phs_nallocated, worker.chunk_size)
        worker.claim_stop = first[0] + worker.chunk_size
    if first[0] >= numblocks:
        worker.counter_spent = True
        if first[0] == numblocks:
            report_start(worker)
        return False
    stop[0] = min(worker.claim_stop, numblocks)
    worker.claims += 1
    return True


cdef inline void resize_chunk(WorkerState *worker) noexcept nogil:
    cdef ScanSettings *scan = &worker.scan
    cdef uint64_t remaining, doubled
    if scan.divisor:
        # Ordering: relaxed. A stale counter only makes the share a little larger.
        remaining = scan.numblocks - min(ba_load_relaxed(&worker.shared.phs_nallocated), scan.numblocks)
        worker.chunk_size = max(<uint64_t>1, min(remaining // scan.divisor, scan.max_size))
    elif scan.ramp_down and worker.claims:
        doubled = min(2 * worker.chunk_size, scan.max_size)
        if worker.chunk_size > 1 and near_end(worker, worker.chunk_size):
            worker.chunk_size >>= 1
            scan.max_size = worker.chunk_size  # it never grows again
        elif not near_end(worker, doubled):
            worker.chunk_size = doubled


cdef inline bint near_end(WorkerState *worker, uint64_t size) noexcept nogil:
    # Whether the last position of this worker's previous chunk is within 64 chunks of the end.
    # The subtraction saturates, since a caller's chunk size may exceed numblocks / 64.
    cdef uint64_t window = min(PARALLEL_SEQSCAN_RAMPDOWN_CHUNKS * size, worker.scan.numblocks)
    return worker.claim_stop - 1 > worker.scan.numblocks - window


cdef bint steal(WorkerState *worker, uint64_t *first, uint64_t *stop) noexcept nogil:
    # Take the back half, rounded up, of the fullest unread range; False if all are empty.
    #
    # Ordering: relaxed, as for the owner. A range that is claimed but not yet in its slot is missed, which costs
    # balance and no blocks. A CAS fails only because another worker made progress.
    cdef Slot *slots = worker.shared.slots
    cdef uint64_t *victim
    cdef uint64_t index, unread, seen = 0, most
    while True:
        victim = NULL
        most = 0
        for index in range(min(ba_load_relaxed(&worker.shared.slots_taken), worker.scan.nslots)):
            unread = ba_load_relaxed(&slots[index].unread)
            if range_length(worker, unread) > most:
                victim, seen, most = &slots[index].unread, unread, range_length(worker, unread)
        if victim == NULL:
            return False
        first[0] = (seen >> 32) + most // 2
        stop[0] = (seen >> 32) + most
        if ba_cas_relaxed(victim, &seen, (seen >> 32) << 32 | first[0]):
            worker.steals += 1
            return True


cdef uint64_t count_unread(WorkerState *worker) noexcept nogil:
    if worker.slot == NULL:
        return worker.stop - worker.next
    return range_length(worker, ba_load_relaxed(worker.slot))


cdef inline uint64_t range_length(WorkerState *worker, uint64_t unread) noexcept nogil:
    cdef uint64_t first = unread >> 32, stop = min(unread & UINT32_MAX, worker.scan.numblocks)
    return stop - first if first < stop else 0


cdef inline uint64_t run_length(WorkerState *worker, uint64_t first, uint64_t stop, uint64_t limit) noexcept nogil:
    # How many of the positions [first, stop) form one run: at most `limit`, and none past the wrap to block 0.
    cdef uint64_t wrap = worker.scan.nblocks - worker.startblock
    stop = min(stop, worker.scan.numblocks, wrap if first < wrap else stop)
    return min(stop - first, limit) if first < stop else 0


cdef inline uint64_t hand_out(WorkerState *worker, uint64_t first, uint64_t count) noexcept nogil:
    # The block at position `first`. Leaves in the sync table what reporting each block of the run would have left.
    cdef uint64_t block = first + worker.startblock, reportable
    if block >= worker.scan.nblocks:
        block -= worker.scan.nblocks
    if worker.sync_table != NULL:
        reportable = (block + count - 1) // SYNC_SCAN_REPORT_INTERVAL * SYNC_SCAN_REPORT_INTERVAL
        if reportable >= block:
            ss_report_location(worker.sync_table, worker.scan.sync_key, reportable)
    return block


cdef inline void report_start(WorkerState *worker) noexcept nogil:
    # So that the next scan starts where this one did, rather than creeping backwards.
    if worker.sync_table != NULL:
        ss_report_location(worker.sync_table, worker.scan.sync_key, worker.startblock)
