"""Memory that reads are made into."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetFromErrno
from cpython.memoryview cimport PyMemoryView_FromObject
from libc.errno cimport EINTR, errno
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove
from posix.stat cimport fstat, struct_stat
from posix.stdlib cimport posix_memalign
from posix.time cimport timespec
from posix.unistd cimport pread


cdef enum:
    LONG_COPY = 512 << 10  # decoding threads would wait for the GIL meanwhile


def times_ns(int fd):
    """st_mtime_ns and st_ctime_ns at a fraction of os.fstat's cost, since it follows every read."""
    cdef struct_stat found
    if fstat(fd, &found):
        PyErr_SetFromErrno(OSError)
    return nanoseconds(found.st_mtim), nanoseconds(found.st_ctim)


cdef inline object nanoseconds(timespec time):
    if -(1LL << 33) < time.tv_sec < 1LL << 33:
        return time.tv_sec * 1_000_000_000LL + time.tv_nsec
    return <object>time.tv_sec * 1_000_000_000 + time.tv_nsec


@cython.final
cdef class Pages:
    """A read-only buffer that knows whether anybody still holds a view that it lent.

    It is page-aligned and left uninitialised: the kernel copies fastest between aligned pages.
    """

    def __cinit__(self, size_t capacity):
        if posix_memalign(<void **>&self.data, 4096, max(capacity, <size_t>1)):
            raise MemoryError(f"cannot allocate {capacity} bytes to read into")
        self.capacity = capacity

    def __dealloc__(self):
        free(self.data)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.length, True, flags)

    cpdef lend(self, Py_ssize_t start, Py_ssize_t stop):
        """A view of bytes [start, stop) that will not change while anything made from it is alive."""
        cdef Loan loan = Loan.__new__(Loan)
        loan.stop = max(0, min(stop, self.length))
        loan.start = max(0, min(start, loan.stop))
        loan.pages = self
        with cython.critical_section(self):
            self.loans += 1
        return PyMemoryView_FromObject(loan)

    cpdef restart(self, Pages previous, Py_ssize_t keep):
        """Hold just the last `keep` bytes of `previous`, which may be this buffer."""
        if self.loans or not 0 <= keep <= min(previous.length, self.capacity):
            raise BufferError("this buffer is in use, or too small")
        memmove(self.data, previous.data + previous.length - keep, keep)
        self.length = keep

    def append(self, data):
        cdef Py_buffer view
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        try:
            self.check_room(view.len)
            if view.len < LONG_COPY:
                memcpy(self.data + self.length, view.buf, view.len)
            else:
                with nogil:
                    memcpy(self.data + self.length, view.buf, view.len)
            self.length += view.len
        finally:
            PyBuffer_Release(&view)

    cpdef Py_ssize_t append_from(self, int fd, long long offset, Py_ssize_t count) except -1:
        """Append `count` bytes of a file, fewer only at its end. Returns how many."""
        cdef Py_ssize_t done = 0, got = 1
        self.check_room(count)
        with nogil:
            while done < count and got:
                got = pread(fd, self.data + self.length + done, count - done, offset + done)
                if got > 0:
                    done += got
                elif got < 0 and errno != EINTR:
                    break
        if got < 0:
            PyErr_SetFromErrno(OSError)
        self.length += done
        return done

    cdef int check_room(self, Py_ssize_t count) except -1:
        if not 0 <= count <= self.capacity - self.length:
            raise BufferError(f"no room for {count} more bytes")
        return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class Loan:
    # It ends when this object dies, not when its buffer is released: np.ndarray(buffer=view) keeps only view.obj.
    cdef Pages pages
    cdef Py_ssize_t start, stop

    def __getbuffer__(self, Py_buffer *view, int flags):
        if self.pages is None:
            raise BufferError("nothing was lent")
        PyBuffer_FillInfo(view, self, self.pages.data + self.start, self.stop - self.start, True, flags)

    def __dealloc__(self):
        if self.pages is not None:
            with cython.critical_section(self.pages):
                self.pages.loans -= 1
