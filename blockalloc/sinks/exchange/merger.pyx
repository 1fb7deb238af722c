"""The merge of sorted lanes, for one range of keys."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint64_t

from blockalloc.sinks.exchange.entries cimport (
    MARKER, Entry, compare_key, entry_after, key_of, key_word, position_of, share_prefix,
)
from blockalloc.sinks.exchange.growable cimport (
    Growable, begin, byte_ptr, put, put_natural, release, take_natural,
)
from blockalloc.sinks.exchange.keys cimport find_clash


cdef enum:
    RECORD_BYTES = 256  # about what Python adds to a record

cdef struct Cursor:
    uint64_t word  # the start of its entry's key
    Entry entry
    byte_ptr end   # of its block
    Py_ssize_t lane


class KeyClash(Exception):
    """Two neighbours have keys that Python cannot compare. The arguments are each one's tag and entry."""


@cython.final
cdef class Merger:
    """The entries of `lanes`, each an iterator of blocks, from the key `lower` up to `upper`, by a lanes.Rule."""

    cdef list lanes, blocks
    cdef Cursor *heap
    cdef Py_ssize_t count, group_bytes
    cdef bytes upper
    cdef Entry front                 # the next to be given, if it has been found
    cdef Entry previous              # the last that was given or dropped
    cdef object previous_block       # which keeps that alive, once its lane has moved on
    cdef bint drops_firsts, cancels, checks
    cdef unsigned char mask
    cdef Growable out
    cdef readonly long long group_weight  # about the memory that the latest group takes so far, as records

    def __cinit__(self, list lanes not None, bytes lower not None, bytes upper, rule):
        cdef Cursor cursor
        cdef Py_ssize_t index
        begin(&self.out)
        self.lanes, self.blocks, self.upper = lanes, [None] * len(lanes), upper
        self.group_bytes, self.drops_firsts, self.cancels = rule.group_bytes, rule.drops_firsts, rule.cancels
        self.checks, self.mask = rule.checks_types, 0xFF * rule.reverse
        self.heap = <Cursor *>PyMem_Calloc(len(lanes) + 1, sizeof(Cursor))
        if self.heap == NULL:
            raise MemoryError
        for index in range(len(lanes)):
            cursor.lane = index
            has_entry = self.load_block(&cursor)
            while has_entry and compare_key(cursor.entry, lower, len(lower)) < 0:
                has_entry = self.move(&cursor)
            if has_entry:
                self.heap[self.count] = cursor
                self.count += 1
        for index in reversed(range(self.count // 2)):
            self.sift(index)

    def __dealloc__(self):
        PyMem_Free(self.heap)
        release(&self.out)

    @property
    def is_done(self):
        return self.peek() == NULL

    @property
    def is_inside_group(self):
        """Whether the next entry belongs with the last one."""
        return self.peek() != NULL and self.continues_group(self.front)

    def next_entry(self):
        """A copy of it, which does not take it."""
        return (<byte_ptr>self.front)[:self.front.size] if self.peek() != NULL else b""

    def take(self, Py_ssize_t size, bint rest_of_group=False):
        """The next entries that fit in `size` bytes, or one that is longer."""
        cdef Entry entry
        cdef bint continues
        self.out.size = 0
        while (entry := self.peek()) != NULL and not (self.out.size and self.out.size + entry.size > size):
            if self.group_bytes:
                continues = self.continues_group(entry)
                if rest_of_group and not continues:
                    break
                self.group_weight = self.group_weight * continues + entry.size + RECORD_BYTES
            if entry.size >= size:  # it may be huge, so it is copied only once
                data = (<byte_ptr>entry)[:entry.size]
                self.advance()
                return data
            put(&self.out, entry, entry.size)
            self.advance()
        return self.out.data[:self.out.size]

    def skip_to(self, bytes key not None, Py_ssize_t most):
        """Pass over the entries before that key; False if there are more than `most`."""
        while self.peek() != NULL and compare_key(self.front, key, len(key)) < 0:
            if (most := most - 1) < 0:
                return False
            self.advance()
        return True

    def take_offsets(self, bytes key not None):
        """The offsets in the positions of the entries before that key, as 64-bit integers."""
        cdef byte_ptr at
        cdef long long offset
        self.out.size = 0
        while self.peek() != NULL and compare_key(self.front, key, len(key)) < 0:
            at = position_of(self.front).data
            take_natural(&at)
            offset = take_natural(&at)
            put(&self.out, &offset, 8)
            self.advance()
        return self.out.data[:self.out.size]

    cdef inline bint continues_group(self, Entry entry) noexcept:
        return self.group_bytes and self.previous != NULL and share_prefix(self.previous, entry, self.group_bytes)

    cdef inline Entry peek(self) except? NULL:
        cdef Entry entry
        while self.front == NULL and self.count:
            entry = self.heap[0].entry
            if self.checks and self.previous != NULL:
                self.check_types(entry)
            if self.upper is not None and compare_key(entry, self.upper, len(self.upper)) >= 0:
                self.count = 0
            elif self.is_dropped(entry):
                self.advance()
            else:
                self.front = entry
        return self.front

    cdef inline bint is_dropped(self, Entry entry) noexcept:
        if not (self.cancels or self.drops_firsts):
            return False
        if self.previous != NULL and compare_key(entry, key_of(self.previous), self.previous.key_size) == 0:
            return True  # it is cancelled, or its record gave the same key twice
        return entry.kind == MARKER if self.cancels else not self.continues_group(entry)

    cdef int check_types(self, Entry entry) except -1:
        # If any two keys cannot be compared, then neither can some two neighbours.
        cdef Entry previous = self.previous
        cdef byte_ptr first = key_of(previous) + self.group_bytes, second = key_of(entry) + self.group_bytes
        cdef Py_ssize_t size = min(previous.key_size - previous.position_size, entry.key_size - entry.position_size), at
        if self.group_bytes and not self.continues_group(entry):
            return 0
        if (at := find_clash(first, second, size - self.group_bytes, self.mask)) >= 0:
            raise KeyClash(
                (first[at], (<byte_ptr>previous)[:previous.size]), (second[at], (<byte_ptr>entry)[:entry.size])
            )
        return 0

    cdef inline int advance(self) except -1:
        self.previous, self.front = self.heap[0].entry, NULL
        if not self.move(self.heap):
            self.count -= 1
            self.heap[0] = self.heap[self.count]
        self.sift(0)
        return 0

    cdef inline bint move(self, Cursor *cursor) except -1:
        if <byte_ptr>entry_after(cursor.entry) == cursor.end:
            return self.load_block(cursor)
        cursor.entry = entry_after(cursor.entry)
        cursor.word = key_word(cursor.entry, 0)
        return True

    cdef bint load_block(self, Cursor *cursor) except -1:
        cdef bytes block = next(self.lanes[cursor.lane], None)
        self.previous_block, self.blocks[cursor.lane] = self.blocks[cursor.lane], block
        if block is None:
            return False
        cursor.entry, cursor.end = <Entry>PyBytes_AS_STRING(block), <byte_ptr>PyBytes_AS_STRING(block) + len(block)
        cursor.word = key_word(cursor.entry, 0)
        return True

    cdef inline void sift(self, Py_ssize_t place) noexcept:
        cdef Cursor cursor = self.heap[place]
        cdef Py_ssize_t child
        while (child := 2 * place + 1) < self.count:
            child += child + 1 < self.count and precedes(&self.heap[child + 1], &self.heap[child])
            if not precedes(&self.heap[child], &cursor):
                break
            self.heap[place] = self.heap[child]
            place = child
        self.heap[place] = cursor


cdef inline bint precedes(Cursor *first, Cursor *second) noexcept:
    if first.word != second.word:
        return first.word < second.word
    cdef Py_ssize_t order = compare_key(first.entry, key_of(second.entry), second.entry.key_size)
    return order < 0 if order else first.entry.kind == MARKER != second.entry.kind


def position_key(uint64_t part, uint64_t offset):
    """What the positions of the record at that offset begin with."""
    cdef Growable out
    begin(&out)
    put_natural(&out, part)
    put_natural(&out, offset)
    return out.data[:out.size]
