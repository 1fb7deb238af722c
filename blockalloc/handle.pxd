# The handle through which compiled code draws blocks from a Worker, without the GIL:
#
#     from blockalloc.handle cimport WorkerHandle, handle_of
#     cdef WorkerHandle *handle = handle_of(worker)
#     block = handle.nextpage(handle.state)
#
# It is valid while the Worker is alive, and serves one thread at a time. Fields are only ever added at the end.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint64_t


cdef enum:
    SCAN_OVER = -1
    WORKER_FORKED = -2  # the Worker was made in another process; call scan.worker() in this one


cdef struct WorkerHandle:
    void *state
    # A block number, SCAN_OVER or WORKER_FORKED.
    int64_t (*nextpage)(void *state) noexcept nogil
    # Like nextpage, for a run of at most `limit` consecutive blocks (0: no limit). Stores its length in `count`.
    int64_t (*next_chunk)(void *state, uint64_t limit, uint64_t *count) noexcept nogil


cdef inline WorkerHandle *handle_of(object worker) except NULL:
    return <WorkerHandle *>PyCapsule_GetPointer(worker.capsule, "blockalloc.WorkerHandle")
