from libc.stdint cimport int64_t, uint64_t

from blockalloc.allocator.claim cimport ScanSettings, WorkerState
from blockalloc.allocator.mapping cimport Mapping
from blockalloc.handle cimport WorkerHandle


cdef struct GuardedState:
    WorkerState worker
    const uint64_t *fork_counter
    uint64_t forks  # the counter's value when the worker was made


cdef class Worker:
    cdef GuardedState state
    cdef WorkerHandle handle
    cdef object owner         # keeps the scan open, and the memory behind `state` mapped
    cdef const bint *closed   # the scan's flag; NULL in a Worker that no scan made
    cdef bint filling         # fill() is running without the GIL

    cdef int join(self, scan, const bint *closed, ScanSettings *settings, Mapping shared, Mapping table) except -1
    cdef int check_usable(self) except -1
    cdef int explain_unusable(self) except -1


cdef class RunTaker:
    cdef readonly Worker worker

    cpdef int64_t first_block(self) except -2
    cpdef int64_t extend(self, uint64_t limit) except -1
    cpdef int64_t unread(self) except -1
