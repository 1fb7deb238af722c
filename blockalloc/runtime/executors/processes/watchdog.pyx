"""Ends a worker whose parent has died, even while its function holds the GIL."""

from posix.types cimport pid_t
from posix.unistd cimport _exit, getppid, usleep


def exit_when_orphaned(pid_t parent):
    """Watch the parent for ever, in a daemon thread. Not PDEATHSIG, which fires when the starting *thread* ends."""
    with nogil:
        while getppid() == parent:
            usleep(200_000)
        _exit(1)
