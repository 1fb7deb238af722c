cimport cython

from blockalloc.formats.text.splitter cimport Splitter, byte_ptr


@cython.final
cdef class Delimiter(Splitter):
    cdef readonly bytes delimiter
    cdef byte_ptr needle
    cdef int length
    cdef int *borders  # borders[n]: the longest proper prefix of the first n bytes that is also their suffix

    cdef int extend_match(self, int matched, unsigned char byte) noexcept nogil
    cdef int step(self, int state, unsigned char byte) noexcept nogil
    # Just past the first whole delimiter in [at, end); NULL if there is none.
    cdef byte_ptr line_end(self, byte_ptr at, byte_ptr end) noexcept nogil


cdef Py_ssize_t count_byte(byte_ptr at, byte_ptr end, unsigned char wanted) noexcept nogil
