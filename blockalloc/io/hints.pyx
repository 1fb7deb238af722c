"""System calls that the os module lacks. Each returns 0 or an errno."""

from libc.errno cimport EINTR, errno
from posix.types cimport off_t


cdef extern from "hints.h" nogil:
    int ba_fallocate(int fd, off_t offset, off_t length)
    int ba_start_writeback(int fd, off_t offset, off_t length)
    int ba_sync_file_system(int fd)


def fallocate(int fd, off_t offset, off_t length):
    cdef int code
    with nogil:
        code = errno if ba_fallocate(fd, offset, length) else 0
    return code


def start_writeback(int fd, off_t offset, off_t length):
    cdef int code = EINTR
    with nogil:
        while code == EINTR:
            code = errno if ba_start_writeback(fd, offset, length) else 0
    return code


def sync_file_system(int fd):
    cdef int code
    with nogil:
        code = errno if ba_sync_file_system(fd) else 0
    return code
