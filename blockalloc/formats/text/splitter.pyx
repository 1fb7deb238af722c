"""What line and CSV readers share: searching with an automaton, and decoding records."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_DecodeCharmap, PyUnicode_DecodeUTF8

from blockalloc.io.pages cimport Pages

from blockalloc.core.errors import Fault


cdef enum:
    FIRST_LOOK_BACK = 64
    LAST_LOOK_BACK = 512
    BRIEF_SEARCH = 4096  # not worth releasing the GIL for
    TRANSITION_STEP = 4096
    NEARBY = 32 << 10


cdef inline byte_ptr within(Pages pages, Py_ssize_t start, Py_ssize_t stop) except NULL:
    if pages is None or not 0 <= start <= stop <= pages.length:
        raise IndexError(f"bytes {start}-{stop} are not loaded")
    return <byte_ptr>pages.data


cdef inline byte_ptr first_byte(const unsigned char[::1] data) noexcept:
    return &data[0] if data.shape[0] else <byte_ptr>b""


cdef class Splitter:
    """The automaton of one text format. Offsets are relative to `data` or `pages`."""

    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        return state

    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        return end

    cdef byte_ptr skip(self, byte_ptr at, byte_ptr end) noexcept nogil:
        return self.seek(self.advance(RECORD_START, at, at + 1), at + 1, end)

    cdef Py_ssize_t count_records(self, byte_ptr at, byte_ptr end) noexcept nogil:
        cdef Py_ssize_t count = 0
        while at < end:
            at = self.skip(at, end)
            count += 1
        return count

    cdef bint may_end_with(self, unsigned char byte) noexcept nogil:
        return True

    def transition(self, const unsigned char[::1] data not None):
        """For each state at the start of `data`, the state at its end."""
        cdef byte_ptr at = first_byte(data)
        return transition(self, at, at + data.shape[0])

    cpdef Py_ssize_t find_start(self, Pages pages, Py_ssize_t start, Py_ssize_t stop, int state) except -1:
        """The first offset in [start, stop) where a record begins, else `stop`. `state` is the state at `start`."""
        cdef byte_ptr base = within(pages, start, stop), near = base + min(start + BRIEF_SEARCH, stop), found
        if not 0 <= state < self.nstates:
            raise ValueError(f"no state {state}")
        found = self.seek(state, base + start, near)
        if found == near and near < base + stop:
            with nogil:
                found = self.seek(state, base + start, base + stop)
        return found - base

    cpdef int state_at(self, Pages pages, Py_ssize_t record, Py_ssize_t offset) except -1:
        """The state at `offset`, given that a record begins at `record`."""
        cdef byte_ptr base = within(pages, record, offset)
        cdef Py_ssize_t look_back = FIRST_LOOK_BACK
        cdef int state
        while look_back <= LAST_LOOK_BACK and look_back < offset - record:
            state = settled_state(self, base + offset - look_back, base + offset)
            if state >= 0:
                return state
            look_back *= 8
        if offset - record <= BRIEF_SEARCH:
            return self.advance(RECORD_START, base + record, base + offset)
        with nogil:
            state = self.advance(RECORD_START, base + record, base + offset)
        return state

    cpdef Py_ssize_t last_start(self, Pages pages, Py_ssize_t record, Py_ssize_t stop) except -1:
        """The last offset in [record, stop) where a record begins, given that one does at `record`."""
        cdef Py_ssize_t start = stop, look_back = LAST_LOOK_BACK, found = stop
        cdef byte_ptr base = within(pages, record, stop), at, following
        while found == stop and start > record:
            start = max(record, stop - look_back)
            found = self.find_start(pages, start, stop, self.state_at(pages, record, start))
            look_back *= 16
        at = following = base + (record if found == stop else found)
        while following < base + stop:
            at, following = following, self.skip(following, base + stop)
        return at - base

    cpdef Py_ssize_t last_end(self, Pages pages, Py_ssize_t record, Py_ssize_t stop) except -1:
        """The end of the records from `record` on that are complete by `stop`, whatever may follow."""
        if self.state_at(pages, record, stop) == RECORD_START and self.may_end_with(pages.data[stop - 1]):
            return stop
        return self.last_start(pages, record, stop)

    cpdef Py_ssize_t cut(self, Pages pages, Py_ssize_t record, Py_ssize_t limit, Py_ssize_t stop) except -1:
        """The end of the records from `record` on that end by `limit`, or of the first. `limit` is below `stop`."""
        cdef Py_ssize_t last = self.last_start(pages, record, limit + 1)
        if last > record:
            return last
        return self.find_start(pages, limit + 1, stop, self.state_at(pages, record, limit + 1))

    def count(self, const unsigned char[::1] data not None):
        """The number of records in `data`, which begins with one."""
        cdef byte_ptr at = first_byte(data)
        cdef Py_ssize_t count
        with nogil:
            count = self.count_records(at, at + data.shape[0])
        return count

    def open_quote(self, data):
        """The offset of a quote that `data`, which begins with a record, never closes; else -1."""
        return -1


cdef int settled_state(Splitter splitter, byte_ptr at, byte_ptr end) noexcept:
    # The state to which these bytes lead every state, as the last few usually do; else -1.
    cdef int outcome = splitter.advance(RECORD_START, at, end), state
    for state in range(RECORD_START + 1, splitter.nstates):
        if splitter.advance(state, at, end) != outcome:
            return -1
    return outcome


cdef tuple transition(Splitter splitter, byte_ptr at, byte_ptr end):
    cdef list states = list(range(splitter.nstates))
    cdef byte_ptr stop
    cdef Py_ssize_t step = TRANSITION_STEP
    cdef int state
    while at < end:  # in growing steps, so that states which have met are followed only once
        stop = at + min(step, end - at)
        outcomes = {}
        for start_state in set(states):
            state = start_state
            with nogil:
                state = splitter.advance(state, at, stop)
            outcomes[start_state] = state
        states = [outcomes[start_state] for start_state in states]
        at = stop
        step *= 16
    return tuple(states)


# Hidden from the GC: before 3.13, CPython crashes if it clears a memoryview that something in the cycle exports.
@cython.no_gc
cdef class Records:
    """An iterator over whole records, which remembers where it is so that an error can say so."""

    def __cinit__(self, splitter, data, str encoding, str charmap, str errors not None, str path, origin):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.at = <byte_ptr>self.view.buf
        self.end = self.at + self.view.len
        self.current = -1
        self.encoding = encoding
        self.charmap = charmap
        self.errors = errors.encode()
        self.path = path
        self.origin = origin

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def record(self):
        """The bytes of the current record."""
        cdef byte_ptr start = <byte_ptr>self.view.buf + max(self.current, 0)
        return start[:max(0, self.record_end() - start)]

    def excerpt(self, Py_ssize_t limit):
        """The start of the current record, without its line ending."""
        cdef byte_ptr start = <byte_ptr>self.view.buf + max(self.current, 0)
        cdef bytes text = start[:min(limit, self.end - start)]
        return text[:self.at - start].rstrip(b"\r\n") if self.at > start else text.partition(b"\n")[0]

    cdef byte_ptr record_end(self) noexcept:
        return self.at

    cdef byte_ptr begin_record(self) except NULL:
        cdef byte_ptr at = self.at
        if at >= self.end:
            self.current = -1
            raise StopIteration
        self.current = at - <byte_ptr>self.view.buf
        return at

    cdef str decode(self, byte_ptr text, Py_ssize_t length):
        try:
            if self.charmap is None:
                return PyUnicode_DecodeUTF8(<char *>text, length, self.errors)
            return PyUnicode_DecodeCharmap(<char *>text, length, self.charmap, self.errors)
        except UnicodeDecodeError as error:
            if self.terse:
                raise
            raise self.undecodable(error.object[error.start:error.end]) from None

    cdef undecodable(self, bytes bad):
        cdef byte_ptr first = <byte_ptr>self.view.buf + max(0, self.current - NEARBY)
        nearby = first[:min(2 * NEARBY, self.end - first)].decode("utf-8", "replace")
        damaged = nearby.count("\ufffd")
        remedy = "Pass `errors`='replace' or 'surrogateescape' to read past such bytes"
        if self.charmap is not None or len(nearby) - len(nearby.encode("ascii", "ignore")) < 2 * damaged:
            remedy += ", or the file's `encoding` if it has another, such as 'cp1252'"  # little says that it is UTF-8
        subject = f"{self.path} is not valid {self.encoding}"
        return Fault(subject, self.origin + self.current, f"holds {bad!r}", f". {remedy}").error()
