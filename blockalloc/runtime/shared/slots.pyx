"""The shared memory through which batches are handed over: a few slots, from which the earliest batch goes first.

A slot goes FREE, WRITING, READY, READING and FREE again. Whoever's CAS leaves FREE or READY owns it until their own
store moves it on, so nobody waits for a lock, and a stopped process holds up one slot. A death ends the round, and the
queue with it. ci/batchqueue.pml is a model of this.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, errno
from libc.limits cimport INT_MAX
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from posix.types cimport off_t
from posix.unistd cimport pwrite

from blockalloc.allocator.atomics cimport (
    ba_cas_acq_rel,
    ba_fetch_add_acq_rel,
    ba_load_acquire,
    ba_load_relaxed,
    ba_store_relaxed,
    ba_store_release,
)
from blockalloc.allocator.mapping cimport Mapping
from blockalloc.io.pages cimport Pages


cdef extern from "slots.h" nogil:
    void ba_sleep_unless_changed(uint64_t *word, uint64_t seen, long nanoseconds)
    void ba_wake(uint64_t *word, int count)
    void ba_discard(int fd, off_t offset, off_t length)


cdef enum:
    FREE, WRITING, READY, READING
    PHASES = 4
    IS_PRODUCING = 1  # it may yet put a batch
    IS_HELPING = 2  # it has nothing of its own left
    IS_HELPING_DUE = 4  # its own batch must wait, but it would take one of the part that is due
    OVERFLOW_SHIFT = 41  # a batch that is too long for its slot lies at this multiple of the slot's number in the file


cdef struct Header:
    uint64_t signal  # changes whenever a sleeper might have something to do
    uint64_t run_bytes
    uint64_t picoseconds_per_byte
    uint64_t padding[13]


cdef struct Slot:
    uint64_t state  # PHASES * uses + phase, so that a CAS cannot mistake a later batch for the one it saw
    uint64_t part
    uint64_t start
    uint64_t size


PRODUCING, HELPING, HELPING_DUE = IS_PRODUCING, IS_HELPING, IS_HELPING_DUE


def state_words(nslots, nrows):
    return (sizeof(Header) + nslots * sizeof(Slot)) // 8 + nrows


@cython.final
cdef class Slots:
    """One thread's view. `fd` is a file of at least nslots * slot_bytes, and `state` has a role for each of `nrows`."""

    cdef Mapping state, payloads
    cdef Header *header
    cdef Slot *slots
    cdef uint64_t *roles
    cdef char *memory
    cdef int fd
    cdef size_t nslots, nrows, slot_bytes

    def __cinit__(self, Mapping state not None, int fd, size_t nslots, size_t nrows, size_t slot_bytes):
        self.state = state
        self.header = <Header *>state.state(8 * state_words(nslots, nrows))
        self.slots = <Slot *>(self.header + 1)
        self.roles = <uint64_t *>(self.slots + nslots)
        self.payloads = Mapping(fd, 0, (nslots * slot_bytes + 7) // 8, b"")
        self.memory = <char *>self.payloads.words
        self.fd, self.nslots, self.nrows, self.slot_bytes = fd, nslots, nrows, slot_bytes

    def put(self, size_t first_slot, uint64_t part, uint64_t start, data, bytes trailer not None):
        """Queue `data` followed by `trailer`. False if no slot from `first_slot` on is free."""
        cdef Py_buffer view
        cdef const char *tail = trailer
        cdef size_t tail_bytes = len(trailer)
        cdef int outcome
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        with nogil:
            outcome = self.put_anywhere(first_slot, part, start, <char *>view.buf, view.len, tail, tail_bytes)
        PyBuffer_Release(&view)
        if outcome < 0:
            PyErr_SetFromErrno(OSError)
        return outcome > 0

    cdef int put_anywhere(
        self, size_t first_slot, uint64_t part, uint64_t start, const char *data, size_t size, const char *tail,
        size_t tail_bytes
    ) noexcept nogil:
        # Ordering: the CAS acquires the last reader's release, so its copy is over. The release of READY publishes the
        # bytes and the relaxed words before it.
        cdef size_t index
        cdef uint64_t seen
        cdef Slot *slot
        cdef off_t overflow
        for index in range(first_slot, self.nslots):
            slot = &self.slots[index]
            seen = ba_load_relaxed(&slot.state)
            if seen % PHASES == FREE and ba_cas_acq_rel(&slot.state, &seen, seen + WRITING):
                break
        else:
            return 0
        overflow = <off_t>(index + 1) << OVERFLOW_SHIFT
        if size + tail_bytes <= self.slot_bytes:
            memcpy(self.memory + index * self.slot_bytes, data, size)
            memcpy(self.memory + index * self.slot_bytes + size, tail, tail_bytes)
        elif not (write_all(self.fd, data, size, overflow) and write_all(self.fd, tail, tail_bytes, overflow + size)):
            ba_store_release(&slot.state, seen + PHASES)
            return -1
        ba_store_relaxed(&slot.part, part)
        ba_store_relaxed(&slot.start, start)
        ba_store_relaxed(&slot.size, size + tail_bytes)
        ba_store_release(&slot.state, seen + READY)
        self.signal(1)
        return 1

    def claim(self, uint64_t part, uint64_t start):
        """The slot of the earliest batch that begins no later than this, for `take`; -1 if there is none."""
        cdef Py_ssize_t slot
        with nogil:
            slot = self.claim_earliest(part, start)
        return slot

    cdef Py_ssize_t claim_earliest(self, uint64_t last_part, uint64_t last_start) noexcept nogil:
        # Ordering: acquire, paired with the release of READY. A key may be read from a later use of the slot, but then
        # the CAS fails, and it fails only because somebody else made progress.
        cdef Py_ssize_t index, best
        cdef uint64_t state, part, start, best_state = 0, best_part, best_start
        while True:
            best, best_part, best_start = -1, last_part, last_start
            for index in range(<Py_ssize_t>self.nslots):
                state = ba_load_acquire(&self.slots[index].state)
                if state % PHASES == READY:
                    part, start = ba_load_relaxed(&self.slots[index].part), ba_load_relaxed(&self.slots[index].start)
                    if part < best_part or (part == best_part and start <= best_start):
                        best, best_state, best_part, best_start = index, state, part, start
            if best < 0 or ba_cas_acq_rel(&self.slots[best].state, &best_state, best_state + 1):
                return best

    def size(self, size_t slot):
        return ba_load_relaxed(&self.claimed(slot).size)

    def take(self, size_t slot, Pages pages not None):
        """Append a claimed slot's bytes to `pages`, and free it. Ordering: release, so that the copy comes first."""
        cdef Slot *claimed = self.claimed(slot)
        cdef size_t size = ba_load_relaxed(&claimed.size)
        cdef off_t overflow = <off_t>(slot + 1) << OVERFLOW_SHIFT
        cdef bint fits = size <= self.slot_bytes
        pages.check_room(size)
        if not fits and <size_t>pages.append_from(self.fd, overflow, size) != size:
            raise BufferError("a batch that was handed over is incomplete")
        with nogil:
            if fits:
                memcpy(pages.data + pages.length, self.memory + slot * self.slot_bytes, size)
                pages.length += size
            else:
                ba_discard(self.fd, overflow, size)
            ba_store_release(&claimed.state, ba_load_relaxed(&claimed.state) + 1)

    def count_ready(self, uint64_t last_part, uint64_t last_start):
        """How many queued batches begin no later than this. Ordering: relaxed; it is a hint."""
        cdef size_t index, count = 0
        cdef uint64_t part
        for index in range(self.nslots):
            if ba_load_relaxed(&self.slots[index].state) % PHASES == READY:
                part = ba_load_relaxed(&self.slots[index].part)
                count += part < last_part or (
                    part == last_part and ba_load_relaxed(&self.slots[index].start) <= last_start
                )
        return count

    def set_role(self, size_t row, uint64_t role):
        """Ordering: release, so that whoever sees a producer gone also sees all that it put."""
        cdef uint64_t before = self.role(row)
        ba_store_release(&self.roles[row], role)
        if before & ~role & IS_PRODUCING and not (before & IS_HELPING and self.has_producer()):  # helpers do it often
            self.signal(INT_MAX)

    def role(self, size_t row):
        """Ordering: relaxed. Only the row's own worker writes it."""
        if row >= self.nrows:
            raise IndexError(f"row {row} of {self.nrows}")
        return ba_load_relaxed(&self.roles[row])

    def count_roles(self):
        """How many are only PRODUCING, and how many HELPING and HELPING_DUE. Ordering: relaxed; it is a hint."""
        cdef size_t row, producing = 0, helping = 0, helping_due = 0
        cdef uint64_t role
        for row in range(self.nrows):
            role = ba_load_relaxed(&self.roles[row])
            producing += role & (IS_PRODUCING | IS_HELPING) == IS_PRODUCING
            helping += role & IS_HELPING != 0
            helping_due += role & IS_HELPING_DUE != 0
        return producing, helping, helping_due

    def is_over(self):
        """Whether a helper may leave. The roles come first: a producer may put a last batch and then go."""
        return not self.has_producer() and not self.has_ready()

    def wait(self, double seconds):
        """Sleep for less than a second, unless or until there is a batch or no producer."""
        cdef uint64_t seen
        with nogil:
            seen = ba_load_acquire(&self.header.signal)  # before the checks, so that no change after them is slept on
            if self.has_producer() and not self.has_ready():
                ba_sleep_unless_changed(&self.header.signal, seen, <long>(min(seconds, 0.999) * 1e9))

    def advertise(self, uint64_t run_bytes, uint64_t picoseconds_per_byte):
        """Say how long a batch should be, and what the function costs. Ordering: relaxed; they are hints."""
        ba_store_relaxed(&self.header.run_bytes, run_bytes)
        ba_store_relaxed(&self.header.picoseconds_per_byte, picoseconds_per_byte)

    def advertised(self):
        """Both are 0 at first."""
        return ba_load_relaxed(&self.header.run_bytes), ba_load_relaxed(&self.header.picoseconds_per_byte)

    cdef bint has_producer(self) noexcept nogil:
        # Ordering: acquire, paired with set_role.
        cdef size_t row
        for row in range(self.nrows):
            if ba_load_acquire(&self.roles[row]) & IS_PRODUCING:
                return True
        return False

    cdef bint has_ready(self) noexcept nogil:
        # Ordering: relaxed. What must be seen was put before a role or the signal that the caller has acquired.
        cdef size_t index
        for index in range(self.nslots):
            if ba_load_relaxed(&self.slots[index].state) % PHASES == READY:
                return True
        return False

    cdef void signal(self, int sleepers) noexcept nogil:
        # Ordering: acquire-release, paired with the load in wait.
        ba_fetch_add_acq_rel(&self.header.signal, 1)
        ba_wake(&self.header.signal, sleepers)

    cdef Slot *claimed(self, size_t slot) except NULL:
        if slot >= self.nslots or ba_load_relaxed(&self.slots[slot].state) % PHASES != READING:
            raise IndexError(f"slot {slot} has not been claimed")
        return &self.slots[slot]


cdef bint write_all(int fd, const char *data, size_t size, off_t offset) noexcept nogil:
    cdef ssize_t written
    while size:
        written = pwrite(fd, data, size, offset)
        if written < 0 and errno != EINTR:
            return False
        if written > 0:
            data, size, offset = data + written, size - written, offset + written
    return True
