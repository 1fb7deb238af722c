"""The size and identity of each of very many files, of which a worker loads only the pages that it needs."""

import contextlib
import os
import pickle
import stat
import zlib
from array import array
from collections.abc import Iterator
from typing import Any

from blockalloc.core.sharedfile import SharedFile, is_collecting
from blockalloc.io.listing.inputs import Inputs, locate
from blockalloc.io.local import InputFile, pin_digest, refuse_irregular, status_of

_PAGE_FILES = 256
_NEWEST_FILES = 1000  # those that may still be written to get a digest, which tells an append from a rewrite
_WORDS = 5  # for each file: its time, device, inode and status
_EPOCH_SHIFT = 1 << 63  # a time or a digest may be negative


class Catalog:
    """Every input's InputFile, packed in arrays, from one stat each. Pipes have size 0, and are never asked for."""

    def __init__(self, inputs: Inputs) -> None:
        self._paths, self._folder, self._resolved = inputs.paths, inputs.folder, inputs.resolved
        self._digests: dict[int, int] = {}
        self._remote = inputs.pin_remote()
        self._pages: tuple[SharedFile, list[int]] | None = None
        self.sizes, self._words = array("q"), array("Q")
        self._stat_all(inputs)
        times = self._words[::_WORDS]
        recent = min(sorted(times)[-_NEWEST_FILES:])
        for index in [index for index, time in enumerate(times) if time >= recent][-_NEWEST_FILES:]:
            if index not in inputs.pipes and self._paths[index] not in self._remote:
                self._digests[index] = pin_digest(self.file(index))

    def file(self, index: int) -> InputFile:
        path, size, time, device, inode, ctime, attributes = self._row(index)
        if remote := self._remote.get(path):
            return remote
        location = locate(path, self._folder, self._resolved)
        status = ctime - _EPOCH_SHIFT, attributes - _EPOCH_SHIFT
        return InputFile(path, location, size, time - _EPOCH_SHIFT, self._digests.get(index), (device, inode), status)

    def inodes(self) -> Iterator[tuple[int, int]]:
        return zip(self._words[1::_WORDS], self._words[2::_WORDS], strict=True)

    def checksum(self) -> int:
        return zlib.crc32(self._words, zlib.crc32(self.sizes))

    def _stat_all(self, inputs: Inputs) -> None:
        relative = bool(inputs.resolved) or (inputs.folder and not _is_current(inputs.folder))
        locations = map(inputs.location, inputs.paths) if relative else inputs.paths
        add_size, add_words, pipes, is_regular = self.sizes.append, self._words.extend, inputs.pipes, stat.S_ISREG
        for index, location in enumerate(locations):
            if index in pipes or location in self._remote:
                add_size(0 if index in pipes else self._remote[location].size)
                add_words([0] * _WORDS)
                continue
            found = os.stat(location)
            if not is_regular(found.st_mode):
                refuse_irregular(location, found.st_mode)
            add_size(found.st_size)
            ctime, attributes = status_of(found)
            time = found.st_mtime_ns + _EPOCH_SHIFT
            add_words((time, found.st_dev, found.st_ino, ctime + _EPOCH_SHIFT, attributes + _EPOCH_SHIFT))

    def _row(self, index: int) -> tuple[Any, ...]:
        return self._paths[index], self.sizes[index], *self._words[_WORDS * index : _WORDS * (index + 1)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        if is_collecting():  # else it is going to a process that we did not start
            with contextlib.suppress(OSError):  # `ulimit -f`
                self._pages = self._pages or self._write_pages()
                kept = ("_pages", "_folder", "_resolved", "_digests", "_remote")
                return object.__new__, (_PagedCatalog,), {name: vars(self)[name] for name in kept}
        return object.__new__, (Catalog,), vars(self) | {"_pages": None}

    def _write_pages(self) -> tuple[SharedFile, list[int]]:
        file, offsets = SharedFile.in_memory("catalog"), [0]
        with open(file.fd, "wb", 1 << 20, closefd=False) as pages:
            for first in range(0, len(self._paths), _PAGE_FILES):
                stop = first + _PAGE_FILES
                paths, words = "\0".join(self._paths[first:stop]), self._words[_WORDS * first : _WORDS * stop]
                offsets.append(offsets[-1] + pages.write(pickle.dumps((paths, self.sizes[first:stop], words))))
        return file, offsets


class _PagedCatalog(Catalog):
    """A worker's copy of a Catalog, which loads one page of it at a time."""

    _pages: tuple[SharedFile, list[int]]
    _loaded: tuple[Any, ...] = (-1,)

    def _row(self, index: int) -> tuple[Any, ...]:
        number, index = divmod(index, _PAGE_FILES)
        if (loaded := self._loaded)[0] != number:
            file, offsets = self._pages
            paths, *columns = pickle.loads(os.pread(file.fd, offsets[number + 1] - offsets[number], offsets[number]))
            loaded = self._loaded = number, paths.split("\0"), *columns
        _, paths, sizes, words = loaded
        return paths[index], sizes[index], *words[_WORDS * index : _WORDS * (index + 1)]


def _is_current(folder: str) -> bool:
    try:
        return os.getcwd() == folder
    except OSError:
        return False
