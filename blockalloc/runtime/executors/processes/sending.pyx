"""Sending from inside a user's function, where a signal handler may raise at any bytecode."""

from libc.errno cimport EINTR, errno


cdef extern from "<sys/socket.h>" nogil:
    Py_ssize_t send(int fd, const void *data, size_t length, int flags)
    int MSG_NOSIGNAL


def send_whole(int fd, bytes data not None):
    """Send it all on a blocking socket, before any signal handler runs. If the peer is gone, receiving will say so."""
    cdef const char *at = data
    cdef Py_ssize_t left = len(data), sent
    with nogil:
        while left:
            sent = send(fd, at, left, MSG_NOSIGNAL)
            if sent >= 0:
                at, left = at + sent, left - sent
            elif errno != EINTR:
                break
