"""The entries that a worker has not yet spilled, and their sort."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport UINT32_MAX, uint64_t
from libc.string cimport memcpy

from blockalloc.sinks.exchange.entries cimport (
    MARKER, Entry, Field, Header, compare_key, entry_after, key_of, key_word, position_of,
)
from blockalloc.sinks.exchange.growable cimport Growable, begin, byte_ptr, extend, put, release, reserve


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address) nogil

cdef enum:
    FEW = 12  # so many are sorted by insertion
    AHEAD = 12


@cython.final
cdef class RunBuffer:
    def __cinit__(self):
        begin(&self.out)
        begin(&self.slots)

    def __dealloc__(self):
        release(&self.out)
        release(&self.slots)

    @property
    def size(self):
        return self.started

    @property
    def weight(self):
        """The memory that its entries and their sort take."""
        return self.started + self.count * sizeof(Slot)

    cdef int begin_entry(self) except -1:
        self.out.size = self.started
        extend(&self.out, sizeof(Header))
        return 0

    cdef int end_entry(self, Header header) except -1:
        if self.out.size - self.started > UINT32_MAX:
            raise ValueError("a record and its key may take 4 GiB at most in an exchange; divide it with flat_map()")
        header.size = self.out.size - self.started
        memcpy(self.out.data + self.started, &header, sizeof(Header))
        self.started, self.count = self.out.size, self.count + 1
        return 0

    def add_entries(self, const unsigned char[::1] data not None):
        cdef Py_ssize_t at = 0
        self.out.size = self.started
        put(&self.out, &data[0], data.shape[0])
        self.started = self.out.size
        while at < data.shape[0]:
            at, self.count = at + (<Entry>&data[at]).size, self.count + 1

    def add_markers(self, const unsigned char[::1] data not None):
        """For each of these entries, add one that cancels its position."""
        cdef Entry entry = <Entry>&data[0]
        cdef Field position
        while <byte_ptr>entry < &data[0] + data.shape[0]:
            position = position_of(entry)
            self.begin_entry()
            put(&self.out, position.data, position.size)
            self.end_entry(Header(0, position.size, position.size, 0, MARKER, 0))
            entry = entry_after(entry)

    def keep_least(self, Py_ssize_t count):
        """Drop all but that many entries."""
        cdef Growable kept
        cdef Slot *slots
        cdef Py_ssize_t index
        if not 0 < count <= self.count:
            return
        slots = self.sorted_slots(True)
        self.cutoff = key_of(slots[count - 1].entry)[:slots[count - 1].entry.key_size]
        begin(&kept)
        try:
            for index in range(count):
                put(&kept, slots[index].entry, slots[index].entry.size)
            memcpy(self.out.data, kept.data, kept.size)
            self.started, self.count = kept.size, count
        finally:
            release(&kept)

    def sort(self, bint is_sorted, Py_ssize_t key_bytes):
        """Get ready for `next_block`, and return the start of the last key. There must be an entry."""
        if not self.count:
            raise ValueError("no entries")
        cdef Entry last = self.sorted_slots(not is_sorted)[self.count - 1].entry
        return key_of(last)[:min(<Py_ssize_t>last.key_size, key_bytes)]

    def next_block(self, Py_ssize_t block_bytes, Py_ssize_t key_bytes):
        """The start of the first key, and about that much of the entries, in order. None once it is empty again."""
        cdef Slot *slots = <Slot *>self.slots.data
        cdef Py_ssize_t first = self.drained, size = 0, index, count = self.slots.size // sizeof(Slot)
        if first == count:
            self.started = self.count = self.drained = self.slots.size = 0
            return None
        while self.drained < count and size < block_bytes:
            if self.drained + AHEAD < count:
                prefetch(slots[self.drained + AHEAD].entry)
                prefetch(<byte_ptr>slots[self.drained + AHEAD].entry + 64)
            size, self.drained = size + slots[self.drained].entry.size, self.drained + 1
        block = PyBytes_FromStringAndSize(NULL, size)
        cdef char *at = PyBytes_AS_STRING(block)
        for index in range(first, self.drained):
            memcpy(at, slots[index].entry, slots[index].entry.size)
            at += slots[index].entry.size
        return key_of(slots[first].entry)[:min(<Py_ssize_t>slots[first].entry.key_size, key_bytes)], block

    cdef Slot *sorted_slots(self, bint sorts) except NULL:
        cdef Entry entry = <Entry>self.out.data
        cdef Py_ssize_t index, size = self.count * sizeof(Slot)
        cdef uint64_t random = 0x9E3779B97F4A7C15
        self.slots.size = self.drained = 0
        if size > self.slots.capacity:
            reserve(&self.slots, size)
        cdef Slot *slots = <Slot *>extend(&self.slots, size)
        with nogil:
            for index in range(self.count):
                slots[index].word, slots[index].entry = key_word(entry, 0), entry
                entry = entry_after(entry)
            if sorts:
                sort_slots(slots, self.count, 0, &random)
        return slots


cdef void sort_slots(Slot *slots, Py_ssize_t count, Py_ssize_t depth, uint64_t *random) noexcept nogil:
    # Bentley and Sedgewick's multikey quicksort, a word at a time. The keys are equal up to `depth`, where `word` lies.
    # It recurses only into the smaller side, so a long common prefix needs no stack.
    cdef Py_ssize_t front
    cdef uint64_t pivot
    while count > FEW:
        pivot = median(pick(slots, count, random), pick(slots, count, random), pick(slots, count, random))
        front = gather(slots, count, pivot, False)
        if front and 2 * front < count:
            sort_slots(slots, front, depth, random)
        elif front:
            sort_slots(slots + front, count - front, depth, random)
            count = front
            continue
        elif 2 * (front := gather(slots, count, pivot, True)) < count:
            if load_words(slots, front, depth + 8):
                sort_slots(slots, front, depth + 8, random)
        else:
            sort_slots(slots + front, count - front, depth, random)
            count, depth = front, depth + 8
            if not load_words(slots, count, depth):
                return
            continue
        slots, count = slots + front, count - front
    insertion_sort(slots, count)


cdef inline uint64_t pick(Slot *slots, Py_ssize_t count, uint64_t *random) noexcept nogil:
    random[0] = random[0] * <uint64_t>6364136223846793005 + 1
    return slots[(random[0] >> 32) * <uint64_t>min(count, <Py_ssize_t>UINT32_MAX) >> 32].word


cdef inline uint64_t median(uint64_t first, uint64_t second, uint64_t third) noexcept nogil:
    return max(min(first, second), min(max(first, second), third))


cdef inline Py_ssize_t gather(Slot *slots, Py_ssize_t count, uint64_t pivot, bint equal) noexcept nogil:
    # Move those below the pivot, or those that equal it, to the front. Nothing branches on the comparison.
    cdef Py_ssize_t front = 0, index
    cdef Slot slot
    for index in range(count):
        slot = slots[index]
        slots[index] = slots[front]
        slots[front] = slot
        front += slot.word == pivot if equal else slot.word < pivot
    return front


cdef inline bint load_words(Slot *slots, Py_ssize_t count, Py_ssize_t depth) noexcept nogil:
    # False if no key reaches that far, so that all are equal.
    cdef Py_ssize_t index
    cdef bint reaches = False
    for index in range(count):
        if index + AHEAD < count:
            prefetch(key_of(slots[index + AHEAD].entry) + depth)
        slots[index].word = key_word(slots[index].entry, depth)
        reaches |= slots[index].entry.key_size > depth
    return reaches


cdef inline void insertion_sort(Slot *slots, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index, place
    cdef Slot slot
    for index in range(1, count):
        slot, place = slots[index], index
        while place and precedes(slot, slots[place - 1]):
            slots[place] = slots[place - 1]
            place -= 1
        slots[place] = slot


cdef inline bint precedes(Slot first, Slot second) noexcept nogil:
    if first.word != second.word:
        return first.word < second.word
    return compare_key(first.entry, key_of(second.entry), second.entry.key_size) < 0
