cimport cython

from blockalloc.formats.text.splitter cimport Splitter
from blockalloc.io.buffer cimport ReadBuffer
from blockalloc.io.readers cimport Cursor


cdef long long _OVERHANG


cdef class TextCursor(Cursor):
    cdef Splitter _splitter
    cdef object _boundaries, _remedy
    cdef bytes _empty_starts
    cdef long long _searched, _next_record
    cdef list _numbered

    cpdef long long first_record(self, long long start, long long stop) except -1
    cpdef long long load_records(self, long long record, long long target) except -1

    @cython.locals(first="long long", end="long long")
    cdef long long _load_arrived(self, long long record, long long target) except -1
    cpdef long long cut(self, long long record, long long end, long long limit) except -1
    cpdef batch(self, long long start, long long stop)


@cython.locals(last="long long", grown="long long")
cpdef long long record_boundary(
    ReadBuffer buffer, Splitter splitter, long long record, long long target, remedy=*
) except -1
