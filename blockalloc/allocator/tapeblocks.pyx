"""Which tape gets which block of a spill file. After PostgreSQL's logtape.c; reference/tapes.py states the rules."""

cimport cython
from libc.stdint cimport int64_t

from heapq import heappop, heappush


cdef enum:
    TAPE_WRITE_PREALLOC_MIN = 8
    TAPE_WRITE_PREALLOC_MAX = 128


@cython.final
cdef class BlockPool:
    """The blocks of one file: the lowest free one goes first, which keeps the file small and its runs long."""

    cdef list free_blocks  # a min-heap
    cdef int64_t high_water
    cdef bint preallocate

    def __cinit__(self, bint preallocate):
        self.free_blocks = []
        self.preallocate = preallocate

    cdef int64_t get_free_block(self) except -1:  # ltsGetFreeBlock
        if self.free_blocks:
            return heappop(self.free_blocks)
        self.high_water += 1
        return self.high_water - 1

    def release(self, blocks):
        """ltsReleaseBlock, for each of `blocks`."""
        for block in blocks:
            heappush(self.free_blocks, block)


@cython.final
cdef class TapeReserve:
    """One tape's supply. It takes blocks in batches that double, so that tapes written in turn do not interleave."""

    cdef BlockPool pool
    cdef list blocks  # descending, so that the next is at the end
    cdef int batch_size

    def __cinit__(self, BlockPool pool not None):
        self.pool = pool
        self.blocks = []

    def take(self):
        """ltsGetBlock and ltsGetPreallocBlock."""
        if not self.pool.preallocate:
            return self.pool.get_free_block()
        if not self.blocks:
            self.batch_size = min(max(2 * self.batch_size, <int>TAPE_WRITE_PREALLOC_MIN), <int>TAPE_WRITE_PREALLOC_MAX)
            self.blocks = [self.pool.get_free_block() for _ in range(self.batch_size)][::-1]
        return self.blocks.pop()

    def release_unused(self):
        self.pool.release(self.blocks)
        self.blocks = []
