cimport cython
from libc.stdint cimport uint64_t

from blockalloc.allocator.mapping cimport Mapping


@cython.final
cdef class Watch:
    cdef Mapping mapping
    cdef uint64_t *words
    cdef uint64_t unshared[20]

    cpdef point_at(self, long long part, tuple path)
    cdef void forget_path(self) noexcept
    cpdef void enter(self, long long offset) noexcept
    cpdef void leave(self) noexcept
    cpdef void name_step(self, uint64_t step, uint64_t depth, bint several) noexcept


@cython.final
cdef class Runner:
    cdef tuple functions
    cdef bytes kinds
    cdef Py_ssize_t first, last
    cdef Py_ssize_t *depths
    cdef double *seconds             # by step; NULL unless it is timed
    cdef Watch watch
    cdef tuple base, progress
    cdef list poison
    cdef public list stack           # the expansions that are open, innermost last
    cdef readonly Py_ssize_t step    # at which the latest item ended or failed
    cdef readonly tuple failed_path
    cdef readonly bint met_poison

    cpdef begin(self, tuple path, tuple progress, list poison)
    cpdef object run(self, record, long long offset)
    cdef inline object through_steps(self, record)
    cdef object call_checked(self, record)
    cdef object next_item(self)
    cdef expand(self, records)
    cdef int check_poison(self) except -1
    cpdef tuple path(self)
    cpdef tuple next_path(self)


@cython.final
cdef class Account:
    cdef Py_ssize_t steps
    cdef Py_ssize_t *depths
    cdef long long *ended            # by step
    cdef readonly long long given, skipped
    cdef readonly list bad           # by step
    cdef readonly list first_good    # by depth, for those that a good record has reached: its offset
    cdef readonly list leading       # by depth: the bad records that reached it before that one
    cdef readonly list explained     # the place, depth, step and error of some of the bad records
    cdef readonly bint urgent
    cdef Py_ssize_t to_explain

    cpdef int end(self, long long offset, Py_ssize_t step, long long count) except -1
    cpdef bint has_ended(self) noexcept
    cpdef list take_ended(self)
    cpdef reject(self, place, Py_ssize_t step, error, bint urgent)
