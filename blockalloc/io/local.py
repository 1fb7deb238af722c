"""Compiled: local files, read exactly as they were when the scan began, or not at all."""

import contextlib
import os
import stat
import time
import zlib
from typing import Any, NamedTuple, NoReturn, Self

from blockalloc.core.errors import FileChangedError, FormatError
from blockalloc.io.buffer import ByteSource
from blockalloc.io.manyfiles import digest_attributes
from blockalloc.io.pages import Pages, times_ns

_SAMPLE_BYTES = 4096
_ADVICE_STEP = 512 << 10  # the kernel loads only about one readahead window for each piece of advice


class InputFile(NamedTuple):
    """A pinned input: what it was like when the scan began."""

    path: str  # as the user gave it
    location: str  # absolute
    size: int
    mtime_ns: int
    # Of its first and last bytes: tells an append from a rewrite, or from a reused inode number.
    digest: int | None  # None for one of very many files, until it is opened
    inode: tuple[int, int] | None  # with its device; None on another host, where the numbers differ
    status: tuple[int, int] | None  # as `status_of` gives it; None on another host
    remote: Any = None  # a RemoteObject, if it is not a local file

    def for_other_hosts(self) -> "InputFile":
        return self._replace(inode=None, status=None)


def status_of(found: os.stat_result) -> tuple[int, int]:
    """A file's ctime, which no edit can hide from, and a digest of the attributes that also move it."""
    return found.st_ctime_ns, digest_attributes(found.st_mode, found.st_uid, found.st_gid, found.st_nlink)


class OpenFile(ByteSource):
    """One descriptor on an input. Each worker opens its own, because readahead state is shared across dup and fork."""

    def __init__(self, fd: int, file: InputFile) -> None:
        self._fd = fd
        self.file = file
        self.name = file.path
        self.size = file.size
        self._advised = range(0)
        ctime_ns, self._attributes = file.status or status_of(os.fstat(fd))
        self._times = file.mtime_ns, ctime_ns

    @classmethod
    def pin(cls, path: str, location: str) -> Self:
        """Open a file for the first time, and fix what a scan of it will read."""
        fd = open_regular(location)
        try:
            found = os.fstat(fd)
            size = found.st_size
            _check_size(path, fd, size)
            inode = (found.st_dev, found.st_ino)
            file = InputFile(path, location, size, found.st_mtime_ns, _digest(fd, size), inode, status_of(found))
            return cls(fd, file)
        except BaseException:
            os.close(fd)
            raise

    @classmethod
    def reopen(cls, file: InputFile, verify: bool = True) -> Self:
        """Open a pinned file, unless it has changed. Without `verify`, the same inode and time are proof enough."""
        try:
            fd = os.open(file.location, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            raise _changed(file, "is missing") from None
        try:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                raise _changed(file, "was replaced")
            if file.digest is None and found.st_size >= file.size:
                _check_size(file.path, fd, file.size)
                file = file._replace(digest=_digest(fd, file.size))
            # Some file systems, such as sshfs, give a file another inode number from time to time.
            moved = file.inode not in (None, (found.st_dev, found.st_ino))
            replaced = moved and (found.st_size, found.st_mtime_ns) != (file.size, file.mtime_ns)
            verify = verify or moved or found.st_mtime_ns != file.mtime_ns
            if (replaced and found.st_size <= file.size) or (verify and _digest(fd, file.size) != file.digest):
                raise _changed(file, "was truncated, rewritten or replaced")
            if file.size > _ADVICE_STEP and hasattr(os, "posix_fadvise"):
                with contextlib.suppress(OSError):
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)  # doubles the kernel's readahead
        except BaseException:
            os.close(fd)
            raise
        return cls(fd, file)

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        """Append up to `count` bytes from `offset`. True if they reach the end that the file had at the start."""
        count = max(0, min(count, self.size - offset))
        try:
            complete = pages.append_from(self._fd, offset, count) == count
        except OSError as error:
            error.filename = self.file.path
            raise
        if not complete:
            raise _changed(self.file, "was truncated")
        if times_ns(self._fd) != self._times:
            self._check_content()
        return offset + count >= self.size

    def advise(self, start: int, stop: int) -> None:
        """Have the kernel start reading these bytes now, whatever its own readahead would do."""
        if hasattr(os, "posix_fadvise"):
            start = self._advised.stop if start in self._advised else start
            if stop - start >= _ADVICE_STEP:
                stop -= (stop - start) % _ADVICE_STEP  # whole steps make whole device requests
                with contextlib.suppress(OSError):
                    for offset in range(start, stop, _ADVICE_STEP):
                        os.posix_fadvise(self._fd, offset, _ADVICE_STEP, os.POSIX_FADV_WILLNEED)
                self._advised = range(self._advised.start if start == self._advised.stop else start, stop)

    def close(self) -> None:
        os.close(self._fd)

    def _check_content(self) -> None:
        """Raise unless the file's times moved for a harmless reason: an append, a rename or new attributes."""
        file = self.file
        for pause in (0, 0.05):  # the times are set just before what moved them
            time.sleep(pause)
            found = os.fstat(self._fd)
            if found.st_mtime_ns != file.mtime_ns:
                return self._check_only_appended()
            ctime_ns, attributes = status_of(found)
            explained = attributes != self._attributes or ctime_ns == self._times[1] or _was_renamed(file, found)
            if explained and _digest(self._fd, file.size) == file.digest:
                self._times, self._attributes = (file.mtime_ns, ctime_ns), attributes
                return
        raise _changed(file, "was edited with its modification time kept (or its metadata was set to what it was)")

    def _check_only_appended(self) -> None:
        file = self.file
        if os.fstat(self._fd).st_size == file.size:
            time.sleep(0.1)  # an append sets the time just before the size
        if os.fstat(self._fd).st_size <= file.size or _digest(self._fd, file.size) != file.digest:
            raise _changed(file, "was truncated, rewritten or touched")


def open_regular(path: str) -> int:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # or opening a FIFO would wait for a writer
    mode = os.fstat(fd).st_mode
    if not stat.S_ISREG(mode):
        os.close(fd)
        refuse_irregular(path, mode)
    return fd


def refuse_irregular(path: str, mode: int) -> NoReturn:
    if stat.S_ISFIFO(mode):
        raise FormatError(
            f"{path} is a pipe among files, and nobody may be writing to it; name it by itself to read it"
        )
    raise FormatError(f"{path} is a device or a folder, not a regular file; save its content to a file and use that")


def pin_digest(file: InputFile) -> int:
    fd = open_regular(file.location)
    try:
        return _digest(fd, file.size)
    finally:
        os.close(fd)


def _check_size(path: str, fd: int, size: int) -> None:
    if (size and not os.pread(fd, 1, size - 1)) or (not size and os.pread(fd, 1, 0) and os.fstat(fd).st_size == 0):
        raise FormatError(f"{path} does not have the size it reports, like files in /proc; scan a copy of it")


def _was_renamed(file: InputFile, found: os.stat_result) -> bool:
    try:
        return not os.path.samestat(os.stat(file.location), found)
    except FileNotFoundError:
        return True


def _digest(fd: int, size: int) -> int:
    sample = min(size, _SAMPLE_BYTES)
    return zlib.crc32(os.pread(fd, sample, 0) + os.pread(fd, sample, size - sample))


def _changed(file: InputFile, what: str) -> FileChangedError:
    if file.inode is None:
        return FileChangedError(
            f"{file.location} {what} on {os.uname().nodename}; every worker must see the client's files at the same "
            "path, with the same content and modification time"
        )
    return FileChangedError(f"{file.path} {what} since the scan began; run it again once the file is at rest")
