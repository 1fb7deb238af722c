"""System calls for each of very many small files, where Python's wrappers would cost as much as the kernel."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport strlen
from posix.fcntl cimport O_NONBLOCK, O_RDONLY, open
from posix.stat cimport S_ISREG, fstat, stat, struct_stat
from posix.time cimport timespec
from posix.unistd cimport close, read


cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(object text)

cdef extern from "<fcntl.h>" nogil:
    int O_CLOEXEC


cdef enum:
    WORDS = 5


def stat_files(bytes locations not None, int64_t[::1] sizes not None, uint64_t[::1] words not None):
    """Fill in each file's size, and its mtime, device, inode, ctime and attributes; the times as for `shifted`.

    The `locations` each end with NUL. A size is -1 where that is no regular file, or its times are far off.
    """
    cdef const char *location = locations
    cdef Py_ssize_t index
    cdef struct_stat found
    cdef uint64_t *row
    if locations.count(b"\0") != sizes.shape[0] or words.shape[0] != WORDS * sizes.shape[0]:
        raise ValueError("a path has an embedded null byte")
    with nogil:
        for index in range(sizes.shape[0]):
            sizes[index], row = -1, &words[WORDS * index]
            if not stat(location, &found) and S_ISREG(found.st_mode) and fits(found.st_mtim) and fits(found.st_ctim):
                sizes[index] = found.st_size
                row[0], row[1], row[2] = shifted(found.st_mtim), found.st_dev, found.st_ino
                row[3] = shifted(found.st_ctim)
                row[4] = digest_attributes(found.st_mode, found.st_uid, found.st_gid, found.st_nlink)
            location += strlen(location) + 1


cpdef uint64_t digest_attributes(uint64_t mode, uint64_t user, uint64_t group, uint64_t links) noexcept nogil:
    return ((mode * 1000003 + user) * 1000003 + group) * 1000003 + links


def read_unchanged(str location not None, Py_ssize_t size, uint64_t shifted_mtime):
    """A whole file, if it still has that size and time; else None."""
    cdef bytes data = PyBytes_FromStringAndSize(NULL, size)
    cdef bytes encoded = PyUnicode_EncodeFSDefault(location)
    cdef const char *path = encoded
    cdef char *target = PyBytes_AS_STRING(data)
    cdef struct_stat found
    cdef bint is_sound = False
    cdef int fd
    with nogil:
        if (fd := open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0:
            is_sound = size > 0 and read(fd, target, size) == size and not fstat(fd, &found)
            is_sound = is_sound and found.st_size == size and shifted(found.st_mtim) == shifted_mtime
            close(fd)
    return data if is_sound else None


cdef inline bint fits(timespec time) noexcept nogil:
    return -(1LL << 33) < time.tv_sec < 1LL << 33


cdef inline uint64_t shifted(timespec time) noexcept nogil:
    """Nanoseconds plus 2**63, since a time may be negative."""
    return <uint64_t>time.tv_sec * 1_000_000_000ULL + time.tv_nsec + (1ULL << 63)
