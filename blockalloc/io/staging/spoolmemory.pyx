"""A worker's output while it waits for its extents, and the loop that then writes it. That loop never takes the GIL.

The memory begins with the number of slots that were ever put. A slot has a header, a table with each piece's extent,
and the pieces.
"""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, EIO, errno
from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy
from posix.fcntl cimport O_WRONLY, open
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.types cimport off_t
from posix.unistd cimport close, pwrite, read

from blockalloc.allocator.atomics cimport ba_load_acquire, ba_store_relaxed, ba_store_release


cdef extern from "hints.h" nogil:
    int ba_start_writeback(int fd, off_t offset, off_t length)

cdef extern from "<fcntl.h>" nogil:
    int O_CLOEXEC, O_NOFOLLOW

cdef extern from "<sys/socket.h>" nogil:
    Py_ssize_t send(int fd, const void *data, size_t length, int flags)
    int MSG_NOSIGNAL


cdef enum:
    WRITEBACK_BYTES = 4 << 20  # as for ParallelWriter
    MAX_PATH = 4200
    ALIGNMENT = 128


cdef struct Extent:
    int64_t file  # its number in the staging folder; negative if the piece is to be left out
    int64_t offset
    int64_t length


cdef struct Slot:
    uint64_t in_use
    int64_t count


HEADER_BYTES = sizeof(Slot)


@cython.final
cdef class SpoolMemory:
    """The shared memory of one spool. One thread puts, and another serves."""

    cdef char *base
    cdef Py_ssize_t size
    cdef list taken  # the start and stop of each slot that may be in use, in order

    def __cinit__(self, int fd, Py_ssize_t size):
        cdef void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if base == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.base, self.size, self.taken = <char *>base, size, []

    def __dealloc__(self):
        if self.base != NULL:
            munmap(self.base, self.size)

    def put(self, pieces):
        """Copy the pieces into the lowest free place, so that few pages are ever used. Returns it, or -1."""
        cdef Py_ssize_t table = sizeof(Slot) + len(pieces) * sizeof(Extent), place = ALIGNMENT, index = 0, start, stop
        cdef Py_ssize_t needed = (table + sum(map(len, pieces)) + ALIGNMENT) // ALIGNMENT * ALIGNMENT
        cdef const unsigned char[::1] piece
        cdef Slot *slot
        kept = []
        for start, stop in self.taken:
            if ba_load_acquire(<uint64_t *>(self.base + start)):  # Ordering: acquire, after the server's last read.
                kept.append((start, stop))
        self.taken = kept
        for start, stop in kept:
            if start - place >= needed:
                break
            place, index = stop, index + 1
        if place + needed > self.size:
            return -1
        kept.insert(index, (place, place + needed))
        slot, start = <Slot *>(self.base + place), place + table
        ba_store_relaxed(&slot.in_use, 1)  # Ordering: relaxed. The server hears of this slot through two sockets.
        slot.count = len(pieces)
        for piece in pieces:
            if piece.shape[0]:
                memcpy(self.base + start, &piece[0], piece.shape[0])
                start += piece.shape[0]
        (<int64_t *>self.base)[0] += 1  # read only after this process has died
        return place

    def serve(self, int connection, bytes folder not None, bint flushes):
        """Write each slot whose place arrives, and answer with an errno or 0, until the connection ends."""
        cdef const char *name = folder
        cdef int64_t place, code
        cdef Py_ssize_t received
        cdef Slot *slot
        cdef Extent *table
        with nogil:
            while True:
                received = read(connection, &place, sizeof(place))
                if received < 0 and errno == EINTR:
                    continue
                if received != sizeof(place) or not 0 <= place < self.size:
                    break
                slot = <Slot *>(self.base + place)
                table = <Extent *>(slot + 1)
                code = write_table(name, table, slot.count, <char *>(table + slot.count), flushes)
                while send(connection, &code, sizeof(code), MSG_NOSIGNAL) < 0 and errno == EINTR:
                    pass
                # Ordering: release, and after the answer: a caller that has copied the slot and has had no answer
                # knows that its copy is sound.
                ba_store_release(&slot.in_use, 0)


def write_extents(bytes folder not None, table, data, bint flushes):
    """Write the consecutive pieces of `data` to the extents in `table`. Returns an errno or 0."""
    cdef const unsigned char[::1] entries = memoryview(table).cast("B"), pieces = data
    cdef Py_ssize_t count = entries.shape[0] // sizeof(Extent), index, total = 0
    cdef const char *name = folder
    cdef int code
    for index in range(count):
        total += (<Extent *>&entries[0])[index].length
    if total != pieces.shape[0]:
        raise ValueError(f"the extents have {total} bytes, and the data {pieces.shape[0]}")
    if not total:
        return 0
    with nogil:
        code = write_table(name, <Extent *>&entries[0], count, <char *>&pieces[0], flushes)
    return code


cdef int write_table(const char *folder, Extent *table, Py_ssize_t count, char *data, bint flushes) noexcept nogil:
    # One file is open at a time, however many keys there are.
    cdef char path[<int>MAX_PATH]
    cdef Py_ssize_t index
    cdef int fd, code
    for index in range(count):
        if table[index].file >= 0 and table[index].length:
            snprintf(path, MAX_PATH, "%s/%lld", folder, <long long>table[index].file)
            fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC)
            if fd < 0:
                return errno
            code = write_extent(fd, data, table[index].offset, table[index].length, flushes)
            if close(fd) and not code and errno != EINTR:  # NFS reports failed writes here
                code = errno
            if code:
                return code
        data += table[index].length
    return 0


cdef int write_extent(int fd, char *data, int64_t offset, int64_t length, bint flushes) noexcept nogil:
    cdef int64_t done = 0, first = offset - offset % WRITEBACK_BYTES
    cdef int64_t filled = (offset + length - first) // WRITEBACK_BYTES * WRITEBACK_BYTES
    cdef Py_ssize_t written
    while done < length:
        written = pwrite(fd, data + done, length - done, offset + done)
        if written > 0:
            done += written
        elif written == 0 or errno != EINTR:
            return errno if written else EIO
    if filled and flushes:
        ba_start_writeback(fd, first, filled)  # only a hint: the caller's fsync hears of any failure
    return 0
