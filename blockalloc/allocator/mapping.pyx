"""A region's file, mapped into this process."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint64_t
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from blockalloc.allocator.atomics cimport ba_cas_acq_rel, ba_load_acquire, ba_store_release

from blockalloc.core.errors import StaleHandleError


cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)


cdef uint64_t forks = 0


cdef void count_fork() noexcept nogil:
    global forks
    forks += 1


cdef const uint64_t *fork_counter() noexcept nogil:
    return &forks


pthread_atfork(NULL, NULL, count_fork)


@cython.final
cdef class Mapping:
    """Shared 64-bit words, all zero at first."""

    def __cinit__(self, int fd, size_t header_bytes, size_t nwords, bytes settings not None):
        cdef size_t length = header_bytes + 8 * nwords
        cdef void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if base == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.base = base
        self.length = length
        self.words = <uint64_t *>(<char *>base + header_bytes)
        self.nwords = nwords
        self.settings = settings

    def __dealloc__(self):
        if self.base != NULL:
            munmap(self.base, self.length)

    cdef void *state(self, size_t nbytes) except NULL:
        if nbytes > 8 * self.nwords:
            raise StaleHandleError(
                f"the shared state has {8 * self.nwords} bytes where {nbytes} are needed; create it afresh"
            )
        return self.words

    cdef uint64_t *word(self, size_t index) except NULL:
        if index >= self.nwords:
            raise IndexError(f"word {index} of {self.nwords}")
        return &self.words[index]

    cpdef uint64_t load(self, size_t index) except? 0xBAD:
        """Read a word. Ordering: acquire, so that whatever was stored before it is visible too."""
        return ba_load_acquire(self.word(index))

    cpdef store(self, size_t index, uint64_t value):
        """Write a word. Ordering: release."""
        ba_store_release(self.word(index), value)

    cpdef bint compare_and_swap(self, size_t index, uint64_t expected, uint64_t value) except -1:
        """Write a word if it holds `expected`, and say whether it did. Ordering: acquire-release."""
        return ba_cas_acq_rel(self.word(index), &expected, value)
