"""What line and CSV readers share: searching with an automaton, and decoding records."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_DecodeCharmap, PyUnicode_DecodeUTF8

from blockalloc.errors import FormatError


cdef enum:
    LOOK_BACK = 512
    TRANSFER_STEP = 4096


cdef inline cursor within(const unsigned char[::1] data, Py_ssize_t start, Py_ssize_t stop) except NULL:
    if not 0 <= start <= stop <= data.shape[0]:
        raise IndexError(f"bytes {start}-{stop} of {data.shape[0]}")
    return &data[0] if data.shape[0] else <cursor>b""


cdef class Cutter:
    """The automaton of one text format. Offsets are relative to `data`."""

    cdef int advance(self, int state, cursor at, cursor end) noexcept nogil:
        return state

    cdef cursor seek(self, int state, cursor at, cursor end) noexcept nogil:
        return end

    cdef cursor skip(self, cursor at, cursor end) noexcept nogil:
        return self.seek(self.advance(RECORD_START, at, at + 1), at + 1, end)

    cdef Py_ssize_t count_records(self, cursor at, cursor end) noexcept nogil:
        cdef Py_ssize_t count = 0
        while at < end:
            at = self.skip(at, end)
            count += 1
        return count

    def transfer(self, const unsigned char[::1] data not None):
        """For each state at the start of `data`, the state at its end."""
        cdef cursor at = within(data, 0, 0)
        return transfer(self, at, at + data.shape[0])

    def find_start(self, const unsigned char[::1] data not None, Py_ssize_t start, Py_ssize_t stop, int state):
        """The first offset in [start, stop) where a record begins, else `stop`. `state` is the state at `start`."""
        cdef cursor base = within(data, start, stop), found
        if not 0 <= state < self.nstates:
            raise ValueError(f"no state {state}")
        with nogil:
            found = self.seek(state, base + start, base + stop)
        return found - base

    def state_at(self, const unsigned char[::1] data not None, Py_ssize_t record, Py_ssize_t offset):
        """The state at `offset`, given that a record begins at `record`."""
        cdef cursor base = within(data, record, offset)
        cdef int state
        if offset - record > LOOK_BACK:  # the last few bytes usually lead every state to the same one
            outcomes = set(transfer(self, base + offset - LOOK_BACK, base + offset))
            if len(outcomes) == 1:
                return outcomes.pop()
        with nogil:
            state = self.advance(RECORD_START, base + record, base + offset)
        return state

    def skip_records(self, const unsigned char[::1] data not None, Py_ssize_t record, Py_ssize_t limit):
        """The last offset up to `limit` where a record begins, and the next such offset or the end of `data`."""
        cdef cursor base = within(data, record, limit), end = base + data.shape[0]
        cdef cursor at = base + record, following = at
        with nogil:
            while following <= base + limit and following < end:
                at = following
                following = self.skip(at, end)
        return at - base, following - base

    def count(self, const unsigned char[::1] data not None):
        """The number of records in `data`, which begins with one."""
        cdef cursor at = within(data, 0, 0)
        cdef Py_ssize_t count
        with nogil:
            count = self.count_records(at, at + data.shape[0])
        return count

    def open_quote(self, data):
        """The offset of a quote that `data`, which begins with a record, never closes; else -1."""
        return -1


cdef tuple transfer(Cutter cutter, cursor at, cursor end):
    cdef list states = list(range(cutter.nstates))
    cdef cursor stop
    cdef Py_ssize_t step = TRANSFER_STEP
    cdef int state
    while at < end:  # in growing steps, so that states which have met are followed only once
        stop = at + min(step, end - at)
        outcomes = {}
        for start_state in set(states):
            state = start_state
            with nogil:
                state = cutter.advance(state, at, stop)
            outcomes[start_state] = state
        states = [outcomes[start_state] for start_state in states]
        at = stop
        step *= 16
    return tuple(states)


cdef class Records:
    """An iterator over whole records, which remembers where it is so that an error can say so."""

    def __cinit__(self, cutter, data, str encoding, str charmap, str path, origin):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.at = <cursor>self.view.buf
        self.end = self.at + self.view.len
        self.current = -1
        self.encoding = encoding
        self.charmap = charmap
        self.path = path
        self.origin = origin

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def excerpt(self, Py_ssize_t limit):
        """The start of the current record, without its line ending."""
        cdef cursor start = <cursor>self.view.buf + max(self.current, 0)
        cdef bytes text = start[:min(limit, self.end - start)]
        return text[:self.at - start].rstrip(b"\r\n") if self.at > start else text.partition(b"\n")[0]

    cdef cursor begin_record(self) except NULL:
        cdef cursor at = self.at
        if at >= self.end:
            self.current = -1
            raise StopIteration
        self.current = at - <cursor>self.view.buf
        return at

    cdef str decode(self, cursor text, Py_ssize_t length):
        try:
            if self.charmap is None:
                return PyUnicode_DecodeUTF8(<char *>text, length, NULL)
            return PyUnicode_DecodeCharmap(<char *>text, length, self.charmap, NULL)
        except UnicodeDecodeError as error:
            raise FormatError(
                f"{self.path} is not valid {self.encoding}: the record at byte {self.origin + self.current} holds "
                f"{error.object[error.start:error.end]!r}. Pass the file's `encoding`, such as 'cp1252' or 'latin-1'"
            ) from None
