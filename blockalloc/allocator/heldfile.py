"""Temporary files that kill -9 cannot leak for good.

Whoever uses such a file holds a shared flock on it, which the kernel drops at death, and the next creator removes the
files that nobody holds. A lock is only ever closed, never unlocked or upgraded: forked children share it.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable


def hold(fd: int, path: str, *, exclusive: bool = False, without_locks: bool = True) -> bool:
    """Lock the file without waiting. False if someone else has it, or removed it before we did.

    Some network file systems have no locks; there the answer is `without_locks`.
    """
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        return without_locks
    if os.fstat(fd).st_nlink > 0:
        return True
    try:
        return os.lstat(path).st_nlink == 0  # some file systems count no links at all
    except FileNotFoundError:
        return False


def create_held(prefix: str, suffix: str, mode: int) -> tuple[int, str]:
    """Create and hold a file with a random name between `prefix` and `suffix`. Returns its descriptor and path."""
    while True:
        path = prefix + os.urandom(8).hex() + suffix
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, mode)
        try:
            if hold(fd, path):
                return fd, path
        except BaseException:
            os.close(fd)
            os.unlink(path)
            raise
        os.close(fd)  # a sweep came between the open and the lock


def unlink_if_same(path: str, fd: int) -> None:
    """Remove `path`, unless the name has since passed to a file other than `fd`."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.lstat(path), os.fstat(fd)):
            os.unlink(path)


def sweep(folder: str, is_ours: Callable[[str], object], remove: Callable[[str, int], None] = unlink_if_same) -> None:
    """Remove the files in `folder` whose names are ours and which nobody holds. Any doubt leaves a file alone."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in filter(is_ours, names):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if hold(fd, path, exclusive=True, without_locks=False):
                    remove(path, fd)
            finally:
                os.close(fd)
