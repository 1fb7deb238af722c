"""Records that end with a fixed string of bytes, matched from the left as bytes.split does."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memset

from blockalloc.formats.text.splitter cimport RECORD_START, Splitter, Records, byte_ptr


cdef extern from "<string.h>" nogil:
    void *memmem(const void *haystack, size_t haystack_length, const void *needle, size_t needle_length)


cdef enum:
    NO_MATCH = 1  # inside a record; state NO_MATCH + n has seen the first n bytes of the delimiter
    LANES = 64


@cython.final
cdef class Delimiter(Splitter):
    """Knuth-Morris-Pratt, so that a delimiter which overlaps itself is found as a serial read finds it."""

    def __cinit__(self, bytes delimiter not None):
        cdef int seen
        if not delimiter:
            raise ValueError("delimiter must not be empty")
        self.delimiter = delimiter
        self.needle = delimiter
        self.length = len(delimiter)
        self.nstates = self.length + 1
        self.borders = <int *>calloc(self.length + 1, sizeof(int))
        if self.borders == NULL:
            raise MemoryError
        for seen in range(1, self.length):
            self.borders[seen + 1] = self.extend_match(self.borders[seen], self.needle[seen])

    def __dealloc__(self):
        free(self.borders)

    def __reduce__(self):
        return Delimiter, (self.delimiter,)

    cdef int extend_match(self, int matched, unsigned char byte) noexcept nogil:
        while matched and self.needle[matched] != byte:
            matched = self.borders[matched]
        return matched + (self.needle[matched] == byte)

    cdef int step(self, int state, unsigned char byte) noexcept nogil:
        cdef int matched = self.extend_match(max(state - <int>NO_MATCH, 0), byte)
        return <int>RECORD_START if matched == self.length else <int>NO_MATCH + matched

    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        if self.borders[self.length] == 0 and end - at > self.length:
            at = end - self.length  # matches cannot overlap, so nothing earlier matters
            state = NO_MATCH
        while at < end:
            state = self.step(state, at[0])
            at += 1
        return state

    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        while state > NO_MATCH and at < end:
            state = self.step(state, at[0])
            at += 1
        return at if state == RECORD_START or at == end else self.skip(at, end)

    cdef byte_ptr skip(self, byte_ptr at, byte_ptr end) noexcept nogil:
        cdef byte_ptr found = self.line_end(at, end)
        return end if found == NULL else found

    cdef byte_ptr line_end(self, byte_ptr at, byte_ptr end) noexcept nogil:
        cdef void *found
        if self.length == 1:
            found = memchr(at, self.needle[0], end - at)
        else:
            found = memmem(at, end - at, self.needle, self.length)
        if found == NULL:
            return NULL
        return <byte_ptr>found + self.length

    cdef Py_ssize_t count_records(self, byte_ptr at, byte_ptr end) noexcept nogil:
        if self.length > 1 or at == end:
            return Splitter.count_records(self, at, end)
        return count_byte(at, end - 1, self.needle[0]) + 1  # the last byte ends a record, whatever it is

    def count_ends(self, const unsigned char[::1] data not None, int state):
        """How many delimiters end in `data`, and the state after it. `state` is the state before it."""
        cdef Py_ssize_t count = 0, index
        if not 0 <= state < self.nstates:
            raise ValueError(f"no state {state}")
        with nogil:
            if self.length == 1 and data.shape[0]:
                count = count_byte(&data[0], &data[0] + data.shape[0], self.needle[0])
                state = self.step(NO_MATCH, data[data.shape[0] - 1])
            else:
                for index in range(data.shape[0]):
                    state = self.step(state, data[index])
                    count += state == RECORD_START
        return count, state


cdef Py_ssize_t count_byte(byte_ptr at, byte_ptr end, unsigned char wanted) noexcept nogil:
    # One-byte counters, emptied before they overflow, let the compiler compare a whole vector at a time.
    cdef uint8_t lanes[<int>LANES]
    cdef Py_ssize_t count = 0, _row
    cdef int lane
    while end - at >= LANES:
        memset(lanes, 0, LANES)
        for _row in range(min((end - at) // LANES, 255)):
            for lane in range(LANES):
                lanes[lane] += at[lane] == wanted
            at += LANES
        for lane in range(LANES):
            count += lanes[lane]
    while at < end:
        count += at[0] == wanted
        at += 1
    return count


@cython.final
@cython.no_gc
cdef class Lines(Records):
    """Each record with its terminator: bytes, or str if an encoding is given."""

    cdef Delimiter delimiter

    def __cinit__(self, Delimiter splitter not None, *rest):
        self.delimiter = splitter

    def __iter__(self):
        return self

    def __next__(self):
        cdef byte_ptr start = self.begin_record()
        cdef byte_ptr stop = self.delimiter.skip(start, self.end)
        self.at = stop
        if self.encoding is None:
            return PyBytes_FromStringAndSize(<char *>start, stop - start)
        return self.decode(start, stop - start)
