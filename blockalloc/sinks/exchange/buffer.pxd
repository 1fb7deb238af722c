cimport cython
from libc.stdint cimport uint64_t

from blockalloc.sinks.exchange.entries cimport Entry, Header
from blockalloc.sinks.exchange.growable cimport Growable

cdef struct Slot:
    uint64_t word  # eight bytes of the entry's key
    Entry entry


@cython.final
cdef class RunBuffer:
    cdef Growable out        # an entry is made by `begin_entry`, adding to this, and `end_entry`
    cdef Growable slots
    cdef Py_ssize_t started  # where the unfinished entry begins
    cdef Py_ssize_t drained
    cdef readonly Py_ssize_t count
    cdef readonly bytes cutoff  # the greatest key that `keep_least` kept

    cdef int begin_entry(self) except -1
    cdef int end_entry(self, Header header) except -1
    cdef Slot *sorted_slots(self, bint sorts) except NULL
