# Where records begin, as a finite automaton over bytes. Its state at an offset decides everything after that offset,
# so a worker that learns the state can start anywhere.

from blockalloc.io.pages cimport Pages

ctypedef const unsigned char *byte_ptr

cdef enum:
    RECORD_START = 0  # the state at the start of the data, and after each complete record


cdef class Splitter:
    cdef readonly int nstates

    # The state after reading [at, end).
    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil
    # The first place in [at, end) where a record begins, else `end`.
    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil
    # Where the record after the one at `at` begins, else `end`.
    cdef byte_ptr skip(self, byte_ptr at, byte_ptr end) noexcept nogil
    cdef Py_ssize_t count_records(self, byte_ptr at, byte_ptr end) noexcept nogil
    # Whether a batch may end with this byte, which completes a record, before the next is known.
    cdef bint may_end_with(self, unsigned char byte) noexcept nogil

    cpdef Py_ssize_t find_start(self, Pages pages, Py_ssize_t start, Py_ssize_t stop, int state) except -1
    cpdef int state_at(self, Pages pages, Py_ssize_t record, Py_ssize_t offset) except -1
    cpdef Py_ssize_t last_start(self, Pages pages, Py_ssize_t record, Py_ssize_t stop) except -1
    cpdef Py_ssize_t last_end(self, Pages pages, Py_ssize_t record, Py_ssize_t stop) except -1
    cpdef Py_ssize_t cut(self, Pages pages, Py_ssize_t record, Py_ssize_t limit, Py_ssize_t stop) except -1


cdef class Records:
    cdef Py_buffer view
    cdef byte_ptr at
    cdef byte_ptr end
    cdef readonly Py_ssize_t current  # offset of the record in the caller's hands; -1 before and after
    cdef str encoding                 # None for bytes
    cdef str charmap                  # None for UTF-8
    cdef bytes errors
    cdef str path
    cdef object origin                # offset of the view in its file
    cdef bint terse                   # nobody will read the error of a bad record

    cdef byte_ptr begin_record(self) except NULL
    cdef byte_ptr record_end(self) noexcept
    cdef str decode(self, byte_ptr text, Py_ssize_t length)
    cdef undecodable(self, bytes bad)
