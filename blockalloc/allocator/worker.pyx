"""One thread's place in a scan: the four ways of asking for blocks from Python, and the handle for compiled code."""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from blockalloc.allocator.claim cimport (
    SharedScan,
    count_unread,
    nextpage,
    shared_bytes,
    table_block_parallelscan_startblock_init,
    take_run,
    take_run_from_chunk,
)
from blockalloc.allocator.mapping cimport fork_counter
from blockalloc.allocator.syncscan cimport Locations
from blockalloc.handle cimport SCAN_OVER, WORKER_FORKED

import sys

from blockalloc.core.errors import ClosedError, StaleHandleError, check_int

cdef bytes NATIVE_ORDER = b"@=<" if sys.byteorder == "little" else b"@=>"


@cython.final
cdef class Worker:
    """Hands out blocks that no other Worker of the scan is given. Call ``scan.worker()`` in each thread or process."""

    def __init__(self):
        raise TypeError("a Worker comes from ParallelScan.worker()")

    cdef int join(self, scan, const bint *closed, ScanSettings *settings, Mapping shared, Mapping table) except -1:
        cdef bint intact
        self.owner = (scan, shared, table)
        self.state.fork_counter = fork_counter()
        self.state.forks = fork_counter()[0]
        self.state.worker.scan = settings[0]
        self.state.worker.shared = <SharedScan *>shared.state(shared_bytes(settings.nslots))
        if table is not None:
            self.state.worker.sync_table = <Locations *>table.state(sizeof(Locations))
        with nogil:
            intact = table_block_parallelscan_startblock_init(&self.state.worker)
        if not intact:
            raise StaleHandleError("the scan's shared state is corrupt: it starts beyond its end. Create it afresh.")
        self.handle = WorkerHandle(&self.state, handle_nextpage, handle_next_chunk)
        self.closed = closed
        return 0

    cdef inline int check_usable(self) except -1:
        if self.closed == NULL or self.closed[0] or self.filling or forked(&self.state):
            return self.explain_unusable()
        return 0

    cdef int explain_unusable(self) except -1:
        if self.closed == NULL:
            raise TypeError("a Worker comes from ParallelScan.worker()")
        if self.closed[0]:
            raise ClosedError("this Worker's scan is closed; use it before close(), inside its `with` block")
        if forked(&self.state):
            raise StaleHandleError("a fork copied this Worker, and its blocks with it; call scan.worker() in the child")
        raise RuntimeError("another thread is using this Worker; call scan.worker() in each thread")

    def nextpage(self):
        """The next block number, or None when the scan is over. Other workers may still be reading theirs."""
        cdef int64_t block = next_block(self)
        return None if block == SCAN_OVER else block

    def __iter__(self):
        return self

    def __next__(self):
        cdef int64_t block = next_block(self)
        if block == SCAN_OVER:
            raise StopIteration
        return block

    def next_chunk(self, limit=None):
        """The rest of this chunk, else a new claim, as a range of at most `limit` blocks; None when the scan is over.

        A run that crosses the end of the relation arrives as two ranges.
        """
        cdef uint64_t most = UINT64_MAX if limit is None else min(check_int("limit", limit, 1), UINT64_MAX)
        cdef uint64_t block = 0, count
        with cython.critical_section(self):
            self.check_usable()
            count = take_run(&self.state.worker, most, &block)
        return range(block, block + count) if count else None

    def fill(self, out):
        """Write the next blocks into `out`, without the GIL, and return how many: 0 when the scan is over.

        `out` is a contiguous buffer of uint32, uint64 or int64. One call gives the rest of this chunk, else one new
        claim, so that a large buffer cannot undo the ramp-down.
        """
        cdef Py_buffer view
        cdef uint64_t count
        PyObject_GetBuffer(out, &view, PyBUF_RECORDS_RO)
        try:
            check_block_buffer(&view)
            with cython.critical_section(self):
                self.check_usable()
                self.filling = True
            with nogil:
                count = fill_blocks(&self.state.worker, <char *>view.buf, view.itemsize, view.len // view.itemsize)
            with cython.critical_section(self):
                self.filling = False
        finally:
            PyBuffer_Release(&view)
        return count

    @property
    def chunk_size(self):
        """This worker's current chunk size, in blocks."""
        return self.state.worker.chunk_size

    @property
    def capsule(self):
        """The WorkerHandle of blockalloc/handle.pxd, in a capsule that keeps this Worker alive."""
        self.check_usable()
        capsule = PyCapsule_New(&self.handle, "blockalloc.WorkerHandle", release_capsule)
        PyCapsule_SetContext(capsule, <void *>self)
        Py_INCREF(self)
        return capsule

    @property
    def ctypes(self):
        """The same handle for ctypes and Numba: `state`, `nextpage` and `next_chunk`."""
        from blockalloc.allocator.ctypes_handle import CtypesHandle

        self.check_usable()
        return CtypesHandle(
            self, <uintptr_t>self.handle.state, <uintptr_t>self.handle.nextpage, <uintptr_t>self.handle.next_chunk
        )

    def __reduce__(self):
        raise TypeError("a copy of a Worker would repeat its blocks; send the scan, and call scan.worker() there")


@cython.final
cdef class RunTaker:
    """The engine's hold on a Worker: it takes a run as a first block and then as many more as that block's file has."""

    def __cinit__(self, Worker worker not None):
        self.worker = worker

    cpdef int64_t first_block(self) except -2:
        """The next block, or -1 when the scan is over."""
        return next_block(self.worker)

    cpdef int64_t extend(self, uint64_t limit) except -1:
        """Take up to `limit` more blocks of this chunk, never claiming. Returns how many."""
        cdef uint64_t block
        self.worker.check_usable()
        return take_run_from_chunk(&self.worker.state.worker, limit, &block)

    cpdef int64_t unread(self) except -1:
        """How many blocks of this chunk are left, if nobody steals them."""
        self.worker.check_usable()
        return count_unread(&self.worker.state.worker)

    def tally(self):
        """Claims and steals so far."""
        return self.worker.state.worker.claims, self.worker.state.worker.steals


cdef inline int64_t next_block(Worker self) except -2:
    with cython.critical_section(self):
        self.check_usable()
        return nextpage(&self.state.worker)


cdef inline bint forked(GuardedState *state) noexcept nogil:
    return state.fork_counter[0] != state.forks


cdef int check_block_buffer(Py_buffer *view) except -1:
    cdef bytes code = (<bytes>view.format).lstrip(NATIVE_ORDER)
    if (code, view.itemsize) not in {(b"I", 4), (b"L", 4), (b"L", 8), (b"Q", 8), (b"l", 8), (b"q", 8)}:
        raise TypeError(f"out must hold native uint32, uint64 or int64, not items of format {view.format.decode()!r}")
    if view.readonly or view.ndim != 1 or view.len == 0 or not PyBuffer_IsContiguous(view, b"C"):
        raise ValueError("out must be writable, one-dimensional, contiguous and not empty")
    return 0


cdef uint64_t fill_blocks(WorkerState *worker, char *out, size_t itemsize, uint64_t room) noexcept nogil:
    cdef uint64_t block = 0, filled = 0, index, wide
    cdef uint32_t narrow
    cdef uint64_t count = take_run(worker, room, &block)
    while count:
        # memcpy, because a buffer need not be aligned; it compiles to plain stores.
        if itemsize == 4:
            for index in range(count):
                narrow = <uint32_t>(block + index)
                memcpy(out + 4 * (filled + index), &narrow, 4)
        else:
            for index in range(count):
                wide = block + index
                memcpy(out + 8 * (filled + index), &wide, 8)
        filled += count
        count = take_run_from_chunk(worker, room - filled, &block)  # the part after the wrap, if any
    return filled


cdef int64_t handle_nextpage(void *state) noexcept nogil:
    if forked(<GuardedState *>state):
        return WORKER_FORKED
    return nextpage(&(<GuardedState *>state).worker)


cdef int64_t handle_next_chunk(void *state, uint64_t limit, uint64_t *count) noexcept nogil:
    cdef uint64_t block = 0
    count[0] = 0
    if forked(<GuardedState *>state):
        return WORKER_FORKED
    count[0] = take_run(&(<GuardedState *>state).worker, limit if limit else UINT64_MAX, &block)
    return <int64_t>block if count[0] else <int64_t>SCAN_OVER


cdef void release_capsule(object capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetContext(capsule))
