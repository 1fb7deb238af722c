"""CSV as Python's csv.reader reads it by default, stray quotes included.

Empty lines count as part of the row before them, so every record begins with a real row and no cut separates CR from
LF. Only those of a pipe that come after a pause begin a batch, and are passed over there.

The rows are split here as well, since csv.reader's field size limit can only be lifted for the whole process.
"""

cimport cython
from libc.string cimport memchr

from blockalloc.formats.splitter cimport RECORD_START, Splitter, Records, byte_ptr


cdef enum:
    FIELD_START = 1
    UNQUOTED = 2    # a quote here is an ordinary character
    QUOTED = 3
    QUOTE_SEEN = 4  # it closes the quoted part, unless another follows
    QUOTE = 34


cdef inline bint is_newline(unsigned char byte) noexcept nogil:
    return byte == 10 or byte == 13


cdef inline byte_ptr next_quote(byte_ptr at, byte_ptr end) noexcept nogil:
    cdef byte_ptr found = <byte_ptr>memchr(at, QUOTE, end - at)
    return end if found == NULL else found


@cython.final
cdef class Dialect(Splitter):
    """The quote states of CSV with a one-byte separator."""

    cdef unsigned char sep

    def __cinit__(self, unsigned char sep):
        self.sep = sep
        self.nstates = QUOTE_SEEN + 1

    def __reduce__(self):
        return Dialect, (self.sep,)

    cdef inline int step(self, int state, unsigned char byte) noexcept nogil:
        if byte == QUOTE:
            return UNQUOTED if state == UNQUOTED else QUOTE_SEEN if state == QUOTED else QUOTED
        if state == QUOTED:
            return QUOTED
        if is_newline(byte):
            return RECORD_START
        return FIELD_START if byte == self.sep else UNQUOTED

    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        while at < end:
            if at[0] != QUOTE:
                at = next_quote(at, end) - 1  # of a stretch without quotes, only the last byte matters
            state = self.step(state, at[0])
            at += 1
        return state

    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        while at < end and (state != RECORD_START or is_newline(at[0])):
            if state == QUOTED:
                at = next_quote(at, end)
                if at == end:
                    break
            state = self.step(state, at[0])
            at += 1
        return at

    cdef Py_ssize_t count_records(self, byte_ptr at, byte_ptr end) noexcept nogil:
        return Splitter.count_records(self, self.seek(RECORD_START, at, end), end)

    cdef bint may_end_with(self, unsigned char byte) noexcept nogil:
        return byte == 10

    def open_quote(self, const unsigned char[::1] data not None):
        cdef Py_ssize_t offset, opened = -1
        cdef int state = RECORD_START
        with nogil:
            for offset in range(data.shape[0]):
                if data[offset] == QUOTE and (state == RECORD_START or state == FIELD_START):
                    opened = offset
                state = self.step(state, data[offset])
        return opened if state == QUOTED else -1


@cython.final
@cython.no_gc
cdef class Rows(Records):
    """Each row as a list of str."""

    cdef unsigned char sep

    def __cinit__(self, Dialect splitter not None, *rest):
        self.sep = splitter.sep
        self.at = splitter.seek(RECORD_START, self.at, self.end)

    def __iter__(self):
        return self

    def __next__(self):
        cdef byte_ptr at = self.begin_record(), end = self.end, start, closing
        cdef list row = []
        cdef bint escapes
        while True:
            start = at
            closing = NULL
            if at < end and at[0] == QUOTE:
                escapes = False
                closing = next_quote(at + 1, end)
                while closing + 1 < end and closing[1] == QUOTE:
                    escapes = True
                    closing = next_quote(closing + 2, end)
                at = closing + (closing < end)
            while at < end and at[0] != self.sep and not is_newline(at[0]):
                at += 1

            if closing == NULL:
                field = self.decode(start, at - start)
            else:
                field = self.decode(start + 1, closing - start - 1)
                if escapes:
                    field = field.replace('""', '"')
                if at > closing + 1:
                    field += self.decode(closing + 1, at - closing - 1)
            row.append(field)
            if at == end or at[0] != self.sep:
                break
            at += 1
        while at < end and is_newline(at[0]):
            at += 1
        self.at = at
        return row
