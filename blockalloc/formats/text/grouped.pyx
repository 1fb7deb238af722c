"""Records of several lines: a fixed number, or from one line that matches a pattern up to the next."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeCharmap, PyUnicode_DecodeUTF8
from libc.stdint cimport uint8_t

from blockalloc.formats.text.delimited cimport Delimiter, count_byte
from blockalloc.formats.text.splitter cimport Records, byte_ptr
from blockalloc.io.pages cimport Pages


cdef extern from "<string.h>" nogil:
    void *memrchr(const void *start, int byte, size_t length)


cdef enum:
    STRIDE = 4096


def skip_lines(Delimiter newline not None, Pages pages not None, Py_ssize_t line, Py_ssize_t stop, Py_ssize_t count):
    """The end of up to `count` terminated lines in [line, stop), and how many those are."""
    cdef byte_ptr base = <byte_ptr>pages.data, at = base + line, following = at
    cdef Py_ssize_t skipped = 0, ends
    if not 0 <= line <= stop <= pages.length:
        raise IndexError(f"bytes {line}-{stop} are not loaded")
    with nogil:
        while newline.length == 1 and base + stop - following >= STRIDE:  # counting is much quicker than finding
            ends = count_byte(following, following + <int>STRIDE, newline.needle[0])
            if skipped + ends > count:
                break
            following, skipped = following + <int>STRIDE, skipped + ends
        if skipped:
            at = <byte_ptr>memrchr(at, newline.needle[0], following - at) + 1
        while skipped < count:
            following = newline.line_end(at, base + stop)
            if following == NULL:
                break
            at, skipped = following, skipped + 1
    return at - base, skipped


@cython.final
cdef class LineMatcher:
    """Calls `match` on a line, with its terminator, but only if it begins with one of `first_bytes`."""

    cdef Delimiter newline
    cdef object match
    cdef bint as_text
    cdef str charmap  # None for UTF-8
    cdef uint8_t may_begin[256]

    def __cinit__(self, Delimiter newline not None, match, bytes first_bytes not None, bint as_text, str charmap):
        self.newline, self.match, self.as_text, self.charmap = newline, match, as_text, charmap
        for byte in first_bytes:
            self.may_begin[<uint8_t>byte] = True

    cdef inline bint matches(self, byte_ptr start, byte_ptr stop) except -1:
        if not self.may_begin[start[0]]:
            return False
        if not self.as_text:
            line = PyBytes_FromStringAndSize(<char *>start, stop - start)
        elif self.charmap is None:
            line = PyUnicode_DecodeUTF8(<char *>start, stop - start, "surrogateescape")
        else:
            line = PyUnicode_DecodeCharmap(<char *>start, stop - start, self.charmap, "surrogateescape")
        return self.match(line) is not None

    cdef byte_ptr record_end(self, byte_ptr at, byte_ptr end) except NULL:
        cdef byte_ptr following
        at = self.newline.skip(at, end)
        while at < end:
            following = self.newline.skip(at, end)
            if self.matches(at, following):
                break
            at = following
        return at

    def search(self, Pages pages not None, Py_ssize_t line, Py_ssize_t limit, bint at_end):
        """The first line from `line` on that matches or is not below `limit`, or the end of the data, with True.

        If more must be loaded to tell: the line at which to go on, with False.
        """
        cdef byte_ptr base = <byte_ptr>pages.data, end = base + pages.length, at = base + line, following
        if not 0 <= line <= pages.length:
            raise IndexError(f"byte {line} is not loaded")
        while at - base < limit and at < end:
            following = self.newline.line_end(at, end)
            if following == NULL and not at_end:
                return at - base, False
            following = end if following == NULL else following
            if self.matches(at, following):
                return at - base, True
            at = following
        return at - base, at_end or at - base >= limit

    def count(self, const unsigned char[::1] data not None):
        cdef byte_ptr at = &data[0] if data.shape[0] else <byte_ptr>b"", end = at + data.shape[0]
        cdef Py_ssize_t count = 0
        while at < end:
            at, count = self.record_end(at, end), count + 1
        return count


@cython.final
@cython.no_gc
cdef class Groups(Records):
    """Each record with all its terminators: bytes, or str if an encoding is given."""

    cdef Delimiter newline
    cdef Py_ssize_t lines
    cdef LineMatcher matcher

    def __cinit__(self, Delimiter splitter not None, *rest):
        self.newline, self.lines = splitter, 1

    def use_rule(self, Py_ssize_t lines, LineMatcher matcher):
        """A record is that many lines, unless there is a matcher."""
        self.lines, self.matcher = max(lines, 1), matcher

    def __iter__(self):
        return self

    def __next__(self):
        cdef byte_ptr start = self.begin_record(), stop = start
        cdef Py_ssize_t _line
        if self.matcher is None:
            for _line in range(self.lines):
                stop = self.newline.skip(stop, self.end)
        else:
            stop = self.matcher.record_end(start, self.end)
        self.at = stop
        if self.encoding is None:
            return PyBytes_FromStringAndSize(<char *>start, stop - start)
        return self.decode(start, stop - start)
