# Where records begin, as a finite automaton over bytes. Its state at an offset decides everything after that offset,
# so a worker that learns the state can start anywhere.

ctypedef const unsigned char *cursor

cdef enum:
    RECORD_START = 0  # the state at the start of the data, and after each complete record


cdef class Cutter:
    cdef readonly int nstates

    # The state after reading [at, end).
    cdef int advance(self, int state, cursor at, cursor end) noexcept nogil
    # The first place in [at, end) where a record begins, else `end`.
    cdef cursor seek(self, int state, cursor at, cursor end) noexcept nogil
    # Where the record after the one at `at` begins, else `end`.
    cdef cursor skip(self, cursor at, cursor end) noexcept nogil
    cdef Py_ssize_t count_records(self, cursor at, cursor end) noexcept nogil


cdef class Records:
    cdef Py_buffer view
    cdef cursor at
    cdef cursor end
    cdef readonly Py_ssize_t current  # offset of the record in the caller's hands; -1 before and after
    cdef str encoding                 # None for bytes
    cdef str charmap                  # None for UTF-8
    cdef str path
    cdef object origin                # offset of the view in its file

    cdef cursor begin_record(self) except NULL
    cdef str decode(self, cursor text, Py_ssize_t length)
