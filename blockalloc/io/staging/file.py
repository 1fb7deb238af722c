"""A file that takes its name whole and durable, or not at all."""

import contextlib
import errno
import functools
import os
import re
import stat
import zlib
from collections.abc import Iterator

from blockalloc.allocator import heldfile
from blockalloc.io.storage.local import sync_folder

_LOCK, _DATA = ".lock", ".tmp"
_REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EOPNOTSUPP, errno.ESPIPE, errno.EINVAL, errno.EXDEV)


class StagedFile:
    """A hidden file beside `target`. Its descriptor is open before any write, so it hears of each writeback error.

    A lock on a second file says that it is in use: on SMB, a lock on the data would keep the other writers out.
    """

    def __init__(self, target: str, *, private: bool = False) -> None:
        self.target = os.path.realpath(target)
        folder = os.path.dirname(self.target)
        self._mode = mode = 0o600 if private else mode_to_keep(target)
        creation_mode = 0o666 if mode is None else mode | 0o600  # other processes must be able to open it
        try:
            self._lock, self._lock_path = heldfile.create_held(os.path.join(folder, own_prefix(folder)), _LOCK, 0o600)
            self.path = self._lock_path.removesuffix(_LOCK) + _DATA
            try:
                self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, creation_mode)
            except BaseException:
                os.close(self._lock)
                _remove(self._lock_path)
                raise
        except OSError as error:
            error.filename = target
            raise

    def publish(self) -> None:
        """Sync the file and give it its name. Never retry a failure: a second fsync would succeed without the data."""
        if self._mode is not None:
            with contextlib.suppress(PermissionError):  # file systems without modes
                os.fchmod(self.fd, self._mode)
        os.fsync(self.fd)
        os.replace(self.path, self.target)
        sync_folder(self.target)

    def close(self, *, keep: bool = False) -> None:
        """Remove the file, unless it was published or is to be kept."""
        try:
            os.close(self.fd)
            if not keep:
                _remove(self._lock_path)
        finally:
            os.close(self._lock)


def _remove(lock_path: str, _: int = -1) -> None:
    for path in (lock_path.removesuffix(_LOCK) + _DATA, lock_path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def own_prefix(folder: str) -> str:
    """The prefix of hidden names whose locks we are sure to see: those made under this kernel, through this mount."""
    return f".blockalloc-{zlib.crc32(b'%s %d' % (kernel_id(), os.stat(folder).st_dev)):08x}"


@functools.cache
def kernel_id() -> bytes:
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return file.read()
    except OSError:
        return os.fsencode(os.uname().nodename)


def sweep_beside(target: str) -> None:
    """Remove staged files that killed processes left in the folder of `target`."""
    with contextlib.suppress(OSError):
        folder = os.path.dirname(os.path.realpath(target))
        heldfile.sweep(folder, re.compile(rf"{re.escape(own_prefix(folder))}[0-9a-f]{{16}}\{_LOCK}").fullmatch, _remove)


def check_file_system(target: str, folder: str) -> None:
    """Raise unless a file in `folder` can be opened again, written anywhere and renamed."""
    need = None
    try:
        paths = [os.path.join(folder, f"{own_prefix(folder)}{os.urandom(8).hex()}{_LOCK}") for _ in range(2)]
        try:
            os.close(os.open(paths[0], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600))
            need = "write at any place in a file"
            for offset in (1, 0):
                with open(os.open(paths[0], os.O_RDWR | os.O_NOFOLLOW), "wb", buffering=0) as file:
                    os.pwrite(file.fileno(), b"?", offset)
            need = "rename a file"
            os.rename(*paths)
        finally:
            for path in paths:
                with contextlib.suppress(OSError):
                    os.unlink(path)
    except OSError as error:
        if need and error.errno == errno.ENOENT:
            return  # a sweep took it for a leftover
        if need and error.errno in (*_REFUSALS, errno.EIO):
            raise OSError(
                error.errno,
                f"{error.strerror}: this file system cannot {need}, which is needed so that an output appears whole. "
                "Write to a local disk and copy from there, or mount it with a write cache",
                target,
            ) from None
        error.filename = target
        raise


@contextlib.contextmanager
def folder_made(path: str) -> Iterator[None]:
    """Make a folder and its parents. If the block fails, those that are new and empty are removed again."""
    missing, folder = [], path
    while not os.path.exists(folder):
        missing.append(folder)
        folder = os.path.dirname(folder)
    try:
        if missing:
            os.makedirs(path, exist_ok=True)
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in missing:
                os.rmdir(folder)
        raise


def mode_to_keep(target: str) -> int | None:
    """The permissions of the file that an output will replace, if any. It raises if that is not a regular file."""
    try:
        mode = os.stat(target).st_mode
    except FileNotFoundError:
        if not os.path.basename(target):
            raise ValueError(f"the output path must name a file, not {target!r}") from None
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "the output must be a file, not a folder", target)
    if not stat.S_ISREG(mode):
        raise ValueError(f"{target} is a pipe or a device, which cannot be replaced whole; name a regular file")
    return stat.S_IMODE(mode)
