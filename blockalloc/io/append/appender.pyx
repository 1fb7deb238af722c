"""One thread's end of a ParallelWriter."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from blockalloc.allocator.mapping cimport fork_counter

from blockalloc.core.errors import ClosedError, StaleHandleError


@cython.final
cdef class Appender:
    """Buffers writes, then appends exactly that many bytes as one extent: long runs, and no holes."""

    cdef object sink  # None once closed
    cdef bytearray buffer
    cdef Py_ssize_t capacity
    cdef Py_ssize_t used
    cdef uint64_t forks
    cdef bint flushing

    def __cinit__(self, sink, Py_ssize_t capacity):
        self.buffer = PyByteArray_FromStringAndSize(NULL, capacity)
        self.capacity = capacity
        self.forks = fork_counter()[0]
        self.sink = sink

    def write(self, data):
        """Append a bytes-like object, and return its length. It stays whole, and in this appender's order."""
        cdef Py_buffer view
        cdef Py_ssize_t size
        if type(data) is not bytes and getattr(getattr(data, "dtype", None), "hasobject", False):
            raise TypeError("an array of Python objects holds only their addresses; write bytes")
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        size = view.len
        try:
            with cython.critical_section(self):
                self.check_usable()
                if size > self.capacity - self.used or 2 * size > self.capacity:
                    self.flush_buffer()
                if 2 * size > self.capacity:  # long enough to be an extent by itself
                    self.append(data)
                elif size:
                    memcpy(PyByteArray_AS_STRING(self.buffer) + self.used, view.buf, size)
                    self.used += size
        finally:
            PyBuffer_Release(&view)
        return size

    def close(self):
        """Append what is buffered. The writer publishes only if every appender was closed."""
        self.finish(False)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.finish(kind is not None)

    def __reduce__(self):
        raise TypeError("an appender cannot be copied; send the writer, and call writer.appender() there")

    cdef int finish(self, bint abandoned) except -1:
        with cython.critical_section(self):
            if self.sink is None or self.forks != fork_counter()[0]:
                return 0
            self.check_usable()
            try:
                if not abandoned:
                    self.flush_buffer()
            except BaseException:
                abandoned = True
                raise
            finally:
                self.close_sink(abandoned)
        return 0

    cdef int close_sink(self, bint abandoned) except -1:
        sink, self.sink = self.sink, None
        sink.close(abandoned)
        return 0

    cdef int flush_buffer(self) except -1:
        if self.used:
            self.append(memoryview(self.buffer)[:self.used])
            self.used = 0
        return 0

    cdef int append(self, data) except -1:
        self.flushing = True
        try:
            self.sink.append(memoryview(data).cast("B"))
        finally:
            self.flushing = False
        return 0

    cdef inline int check_usable(self) except -1:
        if self.sink is None:
            raise ClosedError("this appender is closed; write before close(), inside its `with` block")
        if self.forks != fork_counter()[0]:
            raise StaleHandleError("a fork copied this appender and its buffer; call writer.appender() in the child")
        if self.flushing:
            raise RuntimeError("another thread is using this appender; call writer.appender() in each thread")
        return 0
