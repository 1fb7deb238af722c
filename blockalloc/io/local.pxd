from blockalloc.io.buffer cimport ByteSource
from blockalloc.io.pages cimport Pages


cdef class OpenFile(ByteSource):
    cdef readonly object file
    cdef readonly int _fd
    cdef object _advised, _times, _attributes

    cpdef bint fill(self, Pages pages, long long offset, long long count) except -1
