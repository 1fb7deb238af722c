cimport cython


@cython.final
cdef class Pages:
    cdef char *data
    cdef readonly Py_ssize_t capacity
    cdef readonly Py_ssize_t length
    cdef readonly Py_ssize_t loans  # views that are still alive

    cpdef lend(self, Py_ssize_t start, Py_ssize_t stop)
    cpdef restart(self, Pages previous, Py_ssize_t keep)
    cpdef Py_ssize_t append_from(self, int fd, long long offset, Py_ssize_t count) except -1
    cdef int check_room(self, Py_ssize_t count) except -1
