"""The value of each line that is not blank."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t
from libc.string cimport memchr

from blockalloc.formats.text.delimited cimport Delimiter
from blockalloc.formats.text.splitter cimport RECORD_START, Records, Splitter, byte_ptr


cdef extern from *:
    """
    #define BA_SAME(reference) (reference)
    """
    object take_reference "BA_SAME"(PyObject *reference)

    # Declared by hand, so that a good line does not pay for a `try`.
    PyObject *PyObject_CallOneArg(object function, object argument)
    PyObject *raise_pending "PyErr_Occurred"() except *


cdef enum:
    MAX_DEPTH = 800  # parsers recurse, and a raised recursion limit would let them overflow the stack

cdef enum:
    TEXT = 1    # state TEXT + n has seen n NULs after text
    HOLE = 5    # after 4 of those, which is more than UTF-32 puts between two characters, or any at a record's start
    CLOSED = 6  # after } or ]
    STRIDE = 4096

NESTING_LIMIT = MAX_DEPTH


@cython.final
cdef class JsonLines(Splitter):
    """Lines, which also end after a hole: the run of NULs that a crash or a log rotation leaves.

    A hole is a record of its own, or the end of the one that it cut short. A scan may stop and resume at any record,
    so the automaton must know them.
    """

    cdef Delimiter newline  # of one byte

    def __cinit__(self, Delimiter newline not None):
        self.newline, self.nstates = newline, CLOSED + 1

    def __reduce__(self):
        return JsonLines, (self.newline,)

    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        if end - at > HOLE - TEXT:
            at = end - (HOLE - TEXT)  # nothing earlier matters
        while at < end:
            if at[0] == 0:
                state = state + 1 if TEXT <= state < HOLE else <int>HOLE
            elif at[0] == self.newline.needle[0]:
                state = RECORD_START
            else:
                state = CLOSED if at[0] | 32 == 125 else TEXT
            at += 1
        return state

    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        cdef byte_ptr stop = at
        while at < end and state != RECORD_START and state != (HOLE if at[0] else CLOSED):
            if at == stop:
                stop = self.newline.skip(at, at + min(<Py_ssize_t>STRIDE, end - at))
                if memchr(at, 0, stop - at) == NULL:
                    at = stop - 1
            state, at = self.advance(state, at, at + 1), at + 1
        return at

    cdef Splitter quickest_for(self, byte_ptr at, byte_ptr end):
        cdef bint has_nuls
        with nogil:
            has_nuls = memchr(at, 0, end - at) != NULL
        return <Splitter>self if has_nuls else <Splitter>self.newline


cdef inline bint is_blank(byte_ptr at, byte_ptr stop) noexcept nogil:
    while at < stop and (at[0] == 32 or 9 <= at[0] <= 13):
        at += 1
    return at == stop


cdef bint too_deep(byte_ptr start, byte_ptr stop) noexcept nogil:
    cdef Py_ssize_t opened = 0, depth = 0, index
    cdef byte_ptr at = start
    cdef bint in_string = False
    cdef uint8_t some
    while stop - at >= 128:  # few lines have that many brackets at all, and counting them compiles to vectors
        some = 0
        for index in range(128):
            some += at[index] | 32 == 123  # [ or {
        opened, at = opened + some, at + 128
    if opened + (stop - at) <= MAX_DEPTH:
        return False
    at = start
    while at < stop and depth <= MAX_DEPTH:
        if at[0] == 34:
            in_string = not in_string
        elif in_string:
            at += at[0] == 92  # a backslash
        else:
            depth += (at[0] | 32 == 123) - (at[0] | 32 == 125)
        at += 1
    return depth > MAX_DEPTH


cdef bint is_irregular(byte_ptr at, byte_ptr stop) noexcept nogil:
    # Whether it may have what only Python's json takes: NaN, Infinity, a surrogate, or a byte-order mark.
    cdef unsigned char following
    while at < stop:
        following = at[1] if at + 1 < stop else 0
        if at[0] >= 0xED or (at[0] == 78 and following == 97) or (at[0] == 73 and following == 110):
            return True
        if at[0] == 92 and following == 117:  # \u
            return True
        at += 1
    return False


def nests_too_deeply(bytes data not None):
    return too_deep(data, <byte_ptr>data + len(data))


def is_utf8(const unsigned char[::1] data not None):
    """Whether it surely is; False too if either end is not ASCII. It builds nothing, and compiles to vectors."""
    cdef byte_ptr at = &data[0] if data.shape[0] else <byte_ptr>b""
    cdef Py_ssize_t size = data.shape[0], index
    cdef uint8_t bits = 0, wrong = 0, byte, last
    for index in range(size):
        bits |= at[index]
    if bits < 0x80 or size < 3 or (at[0] | at[1] | at[2] | at[size - 1]) >= 0x80:
        return bits < 0x80
    with nogil:
        for index in range(3, size):
            byte, last = at[index], at[index - 1]
            wrong |= (byte & 0xC0 == 0x80) ^ ((last >= 0xC0) | (at[index - 2] >= 0xE0) | (at[index - 3] >= 0xF0))
            wrong |= (byte > 0xF4) | (byte & 0xFE == 0xC0)
            wrong |= ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xED) & (byte >= 0xA0))  # too long; a surrogate
            wrong |= ((last == 0xF0) & (byte < 0x90)) | ((last == 0xF4) & (byte >= 0x90))  # too long; too high
    return not wrong


def count_values(JsonLines splitter not None, const unsigned char[::1] data not None):
    cdef byte_ptr at = &data[0] if data.shape[0] else <byte_ptr>b"", end = at + data.shape[0], stop
    cdef Splitter lines = splitter.quickest_for(at, end)
    cdef Py_ssize_t count = 0
    with nogil:
        while at < end:
            stop = lines.skip(at, end)
            count, at = count + (not is_blank(at, stop)), stop
    return count


@cython.final
@cython.no_gc
cdef class Values(Records):
    cdef Splitter lines
    cdef object fast, malformed, exact, check
    cdef Py_ssize_t longest_checked

    def __cinit__(self, JsonLines splitter not None, *rest):
        self.lines = splitter.quickest_for(self.at, self.end)

    def use_parsers(self, fast, malformed, exact):
        """`fast(line)` is right or raises. `exact(line, offset, terse, error)` gets the lines that it cannot take.

        `malformed` is the type of its error for what is not standard JSON; None if `exact` may take any such line.
        """
        self.fast, self.malformed, self.exact = fast, malformed, exact

    def only_check(self, check, Py_ssize_t longest):
        """Call `check` in place of `fast`, for lines of up to that many bytes."""
        self.check, self.longest_checked = check, longest

    def __iter__(self):
        return self

    def __next__(self):
        cdef byte_ptr start = self.begin_record()
        self.at = self.lines.skip(start, self.end)
        while is_blank(start, self.at):
            start = self.begin_record()
            self.at = self.lines.skip(start, self.end)
        if self.at - start > 2 * MAX_DEPTH and too_deep(start, self.at):  # a shorter line cannot close as many
            return self.exact(start[:self.at - start], self.origin + self.current, self.terse, None)
        parse = self.check if self.at - start <= self.longest_checked else self.fast
        value = PyObject_CallOneArg(parse, PyBytes_FromStringAndSize(<char *>start, self.at - start))
        return self.after_refusal(start) if value == NULL else take_reference(value)

    cdef object after_refusal(self, byte_ptr start):
        refusal = None
        try:
            raise_pending()
        except (ValueError, RecursionError, StopIteration) as error:  # the last from a type's own checks
            if self.terse and type(error) is self.malformed and not is_irregular(start, self.at):
                raise
            refusal = error
        return self.exact(start[:self.at - start], self.origin + self.current, self.terse, refusal)
