"""The size and identity of each of very many files, of which a worker loads only the pages that it needs."""

import contextlib
import os
import pickle
import stat
import zlib
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from blockalloc.core.machine import default_workers
from blockalloc.core.sharedfile import SharedFile, is_collecting
from blockalloc.io.listing.inputs import Inputs, locate
from blockalloc.io.local import InputFile, pin_digest, refuse_irregular, status_of
from blockalloc.io.manyfiles import read_unchanged, stat_files

_PAGE_FILES = 256
_STATS_AT_ONCE = 4096
_NEWEST_FILES = 1000  # those that may still be written to get a digest, which tells an append from a rewrite
_SMALL_BYTES = 16 << 20
_WORDS = 5  # for each file: its time, device, inode and status
_EPOCH_SHIFT = 1 << 63  # a time may be negative


class Catalog:
    """Every input's InputFile, packed in arrays, from one stat each. Pipes have size 0, and are never asked for."""

    def __init__(self, inputs: Inputs) -> None:
        self._paths, self._folder, self._resolved = inputs.paths, inputs.folder, inputs.resolved
        self._digests: dict[int, int] = {}
        self._remote = inputs.pin_remote()
        self._pages: tuple[SharedFile, list[int]] | None = None
        self.sizes, self._words = array("q", [0]) * len(self._paths), array("Q", [0]) * (_WORDS * len(self._paths))
        self._stat_all(inputs)
        times = self._words[::_WORDS]
        recent = sorted(times)[-_NEWEST_FILES:][0]
        for index in [index for index, time in enumerate(times) if time >= recent][-_NEWEST_FILES:]:
            if index not in inputs.pipes and self._paths[index] not in self._remote:
                self._digests[index] = pin_digest(self.file(index))

    def file(self, index: int) -> InputFile:
        first, paths, sizes, words = self._page(index)
        path, size = paths[at := index - first], sizes[at]
        time, device, inode, ctime, attributes = words[_WORDS * at : _WORDS * (at + 1)]
        if remote := self._remote.get(path):
            return remote
        location = locate(path, self._folder, self._resolved)
        status = ctime - _EPOCH_SHIFT, attributes
        return InputFile(path, location, size, time - _EPOCH_SHIFT, self._digests.get(index), (device, inode), status)

    def read(self, indexes: range, otherwise: Callable[[InputFile], tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        """Local files' paths and bytes. Any that is large, or is not as it was, is read `otherwise`."""
        index, folder, resolved = indexes.start, self._folder, self._resolved
        while index < indexes.stop:
            first, paths, sizes, words = self._page(index)
            for at in range(index - first, min(len(paths), indexes.stop - first)):
                path, size, data = paths[at], sizes[at], None
                if size <= _SMALL_BYTES:
                    data = read_unchanged(locate(path, folder, resolved), size, words[_WORDS * at])
                yield otherwise(self.file(first + at)) if data is None else (path, data)
            index = first + len(paths)

    def inodes(self) -> Iterator[tuple[int, int]]:
        return zip(self._words[1::_WORDS], self._words[2::_WORDS], strict=True)

    def checksum(self) -> int:
        return zlib.crc32(self._words, zlib.crc32(self.sizes))

    def _stat_all(self, inputs: Inputs) -> None:
        relative = bool(inputs.resolved) or (inputs.folder and not _is_current(inputs.folder))
        locations = list(map(inputs.location, inputs.paths) if relative else inputs.paths)
        remote = [n for n, path in enumerate(inputs.paths) if path in self._remote] if self._remote else []
        for index in (*inputs.pipes, *remote):
            locations[index] = ""
        sizes, words = memoryview(self.sizes), memoryview(self._words)

        def stat_some(first: int) -> None:
            joined = os.fsencode("\0".join(locations[first : (stop := first + _STATS_AT_ONCE)]) + "\0")
            stat_files(joined, sizes[first:stop], words[_WORDS * first : _WORDS * stop])

        with ThreadPoolExecutor(default_workers(), "blockalloc-stat") as threads:
            list(threads.map(stat_some, range(0, len(locations), _STATS_AT_ONCE)))
        for index in [index for index, size in enumerate(self.sizes) if size < 0]:
            if not locations[index]:
                self.sizes[index] = 0 if index in inputs.pipes else self._remote[inputs.paths[index]].size
                continue
            if not stat.S_ISREG((found := os.stat(locations[index])).st_mode):
                refuse_irregular(locations[index], found.st_mode)
            ctime, attributes = status_of(found)
            row = found.st_mtime_ns + _EPOCH_SHIFT, found.st_dev, found.st_ino, ctime + _EPOCH_SHIFT, attributes
            self.sizes[index], words[_WORDS * index : _WORDS * (index + 1)] = found.st_size, array("Q", row)

    def _page(self, index: int) -> tuple[Any, ...]:
        """Some neighbours of that file: the index of the first, and their paths, sizes and words."""
        return 0, self._paths, self.sizes, self._words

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

    def _page(self, index: int) -> tuple[Any, ...]:
        number = index // _PAGE_FILES
        if (loaded := self._loaded)[0] != number * _PAGE_FILES:
            file, offsets = self._pages
            paths, *columns = pickle.loads(os.pread(file.fd, offsets[number + 1] - offsets[number], offsets[number]))
            loaded = self._loaded = number * _PAGE_FILES, paths.split("\0"), *columns
        return loaded


def _is_current(folder: str) -> bool:
    try:
        return os.getcwd() == folder
    except OSError:
        return False
