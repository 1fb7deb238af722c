from libc.stdint cimport uint64_t


cdef class Mapping:
    cdef void *base         # the whole file; unmapped with the last reference, so never under a running call
    cdef size_t length
    cdef uint64_t *words    # the mutable state that follows the header
    cdef size_t nwords
    cdef readonly bytes settings  # private copy of the region's validated constants

    cdef void *state(self, size_t nbytes) except NULL
    cdef uint64_t *word(self, size_t index) except NULL
    cpdef uint64_t load(self, size_t index) except? 0xBAD
    cpdef store(self, size_t index, uint64_t value)
    cpdef bint compare_and_swap(self, size_t index, uint64_t expected, uint64_t value) except -1


# Goes up in the child of every fork. An object that keeps the value it saw can tell that it is a copy.
cdef const uint64_t *fork_counter() noexcept nogil
