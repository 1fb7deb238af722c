"""Who appends where: exact extents of one file, which grows in bulk ahead of them.

After PostgreSQL's relation extension (hio.c), where a bulk writer adds as much as it has added so far, up to a cap.
reference/extents.py states the same rules for one process.
"""

cimport cython
from libc.stdint cimport uint64_t

from blockalloc.allocator.atomics cimport (
    ba_cas_relaxed,
    ba_fetch_add_acq_rel,
    ba_fetch_add_relaxed,
    ba_load_relaxed,
)
from blockalloc.allocator.mapping cimport Mapping


cdef struct SharedExtents:  # all zero is an empty file
    uint64_t reserved   # the end of the last extent
    uint64_t allocated  # how far the file has been grown, or is being
    uint64_t written    # bytes of extents that are in the file
    uint64_t appenders  # how many are open, plus SEALED
    uint64_t failure    # the first; never cleared, because the kernel reports a writeback error only once


cdef uint64_t SEALED = <uint64_t>1 << 62
cdef uint64_t MAX_GROWTH = 64 << 20

STATE_WORDS = sizeof(SharedExtents) // 8


@cython.final
cdef class Extents:
    """One process's view of the shared state."""

    cdef Mapping mapping
    cdef SharedExtents *shared

    def __cinit__(self, Mapping mapping not None):
        self.mapping = mapping
        self.shared = <SharedExtents *>mapping.state(sizeof(SharedExtents))

    def reserve(self, uint64_t size):
        """The offset of `size` bytes that nobody else will get, and the range by which the caller should grow the file.

        Ordering: relaxed. Additions to one word form a single sequence, and growth is only an optimisation: a write
        beyond the end of the file extends it anyway.
        """
        cdef uint64_t offset = ba_fetch_add_relaxed(&self.shared.reserved, size)
        cdef uint64_t allocated = ba_load_relaxed(&self.shared.allocated), target
        while offset + size > allocated:
            target = max(offset + size, allocated + min(allocated, MAX_GROWTH))
            if ba_cas_relaxed(&self.shared.allocated, &allocated, target):
                return offset, range(allocated, target)
        return offset, range(0)

    def complete(self, uint64_t size):
        """An extent has been written. Ordering: relaxed; leave() publishes it."""
        ba_fetch_add_relaxed(&self.shared.written, size)

    def fail(self, uint64_t code):
        """Record a reason, other than 0, never to publish. Ordering: relaxed; leave() publishes it."""
        cdef uint64_t none = 0
        ba_cas_relaxed(&self.shared.failure, &none, code)

    def enter(self):
        """Open an appender; False if it is too late. Ordering: acquire-release, as for every use of this word."""
        return ba_fetch_add_acq_rel(&self.shared.appenders, 1) < SEALED

    def leave(self):
        ba_fetch_add_acq_rel(&self.shared.appenders, <uint64_t>-1)

    def seal(self):
        """Admit no more appenders, and return how many never left. If none, the other figures are final."""
        return ba_fetch_add_acq_rel(&self.shared.appenders, SEALED) % SEALED

    @property
    def reserved(self):
        return ba_load_relaxed(&self.shared.reserved)

    @property
    def written(self):
        return ba_load_relaxed(&self.shared.written)

    @property
    def failure(self):
        return ba_load_relaxed(&self.shared.failure)
