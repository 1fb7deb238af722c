# cython: language_level=3, boundscheck=False, wraparound=False
"""Draws blocks from a blockalloc scan without the GIL."""

from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free

from blockalloc.handle cimport WorkerHandle, handle_of


def sum_rows(const int64_t[:, ::1] rows, scan, int threads):
    """The sum of a matrix, each row of which is one block of `scan`."""
    cdef int64_t total = 0
    cdef int thread
    if scan.nblocks != rows.shape[0]:
        raise ValueError("the scan must have a block for each row")
    workers = [scan.worker() for _ in range(threads)]  # a handle is valid while its Worker is alive
    cdef WorkerHandle **handles = <WorkerHandle **>calloc(threads, sizeof(WorkerHandle *))
    if handles == NULL:
        raise MemoryError
    try:
        for thread in range(threads):
            handles[thread] = handle_of(workers[thread])
        for thread in prange(threads, nogil=True, num_threads=threads):
            total += sum_share(rows, handles[thread])
    finally:
        free(handles)
    return total


cdef int64_t sum_share(const int64_t[:, ::1] rows, WorkerHandle *handle) noexcept nogil:
    cdef int64_t total = 0, column, block = handle.nextpage(handle.state)
    while block >= 0:
        for column in range(rows.shape[1]):
            total += rows[block, column]
        block = handle.nextpage(handle.state)
    return total


def count_blocks(worker, uint64_t run_limit):
    """Drain a Worker: a block at a time if `run_limit` is 1, else in runs of at most that many (0: any length)."""
    cdef WorkerHandle *handle = handle_of(worker)
    cdef uint64_t total = 0, count = 0
    with nogil:
        if run_limit == 1:
            while handle.nextpage(handle.state) >= 0:
                total += 1
        else:
            while handle.next_chunk(handle.state, run_limit, &count) >= 0:
                total += count
    return total
