"""A folder on a local or mounted disk."""

import contextlib
import errno
import mmap
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Self

from blockalloc.io import hints
from blockalloc.io.storage.folder import Extent, Folder

FEW_FILES = 16

_WRITE_BYTES = 1 << 20
_MAPPED_BYTES = 1 << 20
_ADVICE_SLICES = 64


class LocalFolder(Folder):
    def __init__(self, path: str, is_durable: bool = False) -> None:
        """What is written to one that `is_durable` starts on its way to the disk, so that `sync` waits less."""
        self.path, self._is_durable = path, is_durable

    def child(self, name: str) -> Self:
        return type(self)(os.path.join(self.path, name), self._is_durable)

    def write(self, name: str, pieces: Iterable[Any], offset: int = 0) -> int:
        fd = os.open(f"{self.path}/{name}", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(fd, "wb", _WRITE_BYTES) as file:
            file.seek(offset)
            file.writelines(pieces)
            file.flush()
            if self._is_durable:
                hints.start_writeback(fd, offset, file.tell() - offset)
            return file.tell() - offset

    def read(self, name: str, start: int, stop: int, advised: int = 0) -> bytes:
        fd = os.open(f"{self.path}/{name}", os.O_RDONLY | os.O_NOFOLLOW)
        try:
            if advised > stop:
                os.posix_fadvise(fd, start, advised - start, os.POSIX_FADV_WILLNEED)
            data = os.pread(fd, stop - start, start)
            while len(data) < stop - start and (more := os.pread(fd, stop - start - len(data), start + len(data))):
                data += more
            return data
        finally:
            os.close(fd)

    def slices(self, name: str, edges: Sequence[int], wanted: int, ahead_bytes: int) -> Iterator[bytes]:
        """It keeps no descriptor, since a merge may have thousands of these."""
        for index in range(len(edges) - 1):
            advised = 0 if index % _ADVICE_SLICES else edges[min(index + 2 * _ADVICE_SLICES, wanted)]
            yield self.read(name, edges[index], edges[index + 1], advised)

    def gather(self, extents: Sequence[Extent]) -> list[memoryview]:
        return [
            memoryview(self.read(name, start, stop)) if stop - start < _MAPPED_BYTES else self._map(name, start, stop)
            for name, start, stop in extents
        ]

    def lengths(self) -> dict[str, int]:
        found = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    found[entry.name] = entry.stat().st_size
        return found

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.path}/{name}")

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.path}/{name}")

    def sync(self, names: Collection[str]) -> None:
        paths = [f"{self.path}/{name}" for name in names]
        if len(paths) > FEW_FILES:
            from concurrent.futures import ThreadPoolExecutor

            with open(paths[0], "rb", buffering=0) as file:
                hints.sync_file_system(file.fileno())  # one commit for all; only fsync is sure to reach a file server
            with ThreadPoolExecutor(FEW_FILES) as threads:
                list(threads.map(_sync_files, [paths[first::FEW_FILES] for first in range(FEW_FILES)]))
        else:
            _sync_files(paths)
        sync_folder(self.path + "/")

    def check_shared(self) -> None:
        os.stat(self.path)
        if not os.access(self.path, os.R_OK | os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), self.path)

    def _map(self, name: str, start: int, stop: int) -> memoryview:
        first, flags = start - start % mmap.ALLOCATIONGRANULARITY, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        with open(os.open(f"{self.path}/{name}", os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < stop:
                return memoryview(b"")
            mapped = mmap.mmap(file.fileno(), stop - first, flags, mmap.PROT_READ, offset=first)
        return memoryview(mapped)[start - first :]


def _sync_files(paths: list[str]) -> None:
    for path in paths:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
            os.fsync(file.fileno())


def sync_folder(path: str) -> None:
    """Make the name of the file at `path` durable."""
    try:
        fd = os.open(os.path.dirname(path), os.O_RDONLY)
    except PermissionError:  # a drop box: writable, but not readable
        return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the file system does not sync folders
            raise
    finally:
        os.close(fd)
