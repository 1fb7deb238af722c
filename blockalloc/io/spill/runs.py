"""Sorted runs in files, which anybody reads by offset. On a disk, each worker appends all its runs to one file.

A run is its blocks and then their index, all checksummed. The index is the number of blocks, four words for each
(its offset, its checksum, whether it is compressed, and where its first key ends), and those keys.
"""

import contextlib
import os
import threading
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as checksum_of

from blockalloc.core.errors import FileChangedError
from blockalloc.io.codecs import zstd
from blockalloc.io.spill.folder import explaining_spill
from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.sharing import check_seen

BLOCK_BYTES = 32 << 10
KEY_BYTES = 1024  # indexes and samples have no more of a key, so neither may a bound

_OFFSET, _CHECKSUM, _COMPRESSED, _KEY_END = range(_WORDS := 4)
_UNTRIED_BLOCKS = 32  # after one that did not shrink by a quarter
_KEPT_INDEX_BYTES = 32 << 20


class Run(NamedTuple):
    """Where a run lies, and a sparse index. A checkpoint stores its fields, in order."""

    file: tuple[int, str]  # a folder's number, and a name
    start: int
    index_start: int
    stop: int
    checksum: int  # of its index
    size: int  # before compression
    weight: int  # the memory that a reader of it needs
    first: bytes
    last: bytes
    samples: Sequence[tuple[bytes, int]]  # keys, each with the bytes that it stands for


class RunTarget(NamedTuple):
    """Where and how workers write."""

    number: int
    folder: Folder
    plain_bytes: int  # that a worker writes before it begins to compress
    window_bytes: int = 0  # that a reader asks a store for at a time
    sample_bytes: int = 256 << 10  # at least, between a run's samples
    most_samples: int = 64  # of one run


class RunFile:
    """One worker's file. In a store, each run is a new one."""

    def __init__(self, target: RunTarget) -> None:
        self._target, self._name, self._size, self._written = target, "", 0, 0
        self._compressor: Any = None
        self._untried = 0

    def block_bytes(self, size: int) -> int:
        """For a run of that size. Only a block's first key can be a sample."""
        return min(BLOCK_BYTES, self._interval(size))

    def append(self, blocks: Iterable[tuple[bytes, bytes]], last: bytes, size: int) -> Run:
        """Write blocks of `size` bytes in all, each of which comes with its first key."""
        folder, made = self._target.folder, list[Run]()
        if folder.is_remote or not self._name:
            check_seen(folder, "spill")
            self._name, self._size = os.urandom(8).hex(), 0
        with explaining_spill(os.path.dirname(folder.path)):
            try:
                self._written += folder.write(self._name, self._pieces(blocks, last, size, made), self._size)
            except OSError:
                with contextlib.suppress(OSError):
                    os.truncate(f"{folder.path}/{self._name}", self._size)  # which leaves room for the checkpoint
                raise
        self._size = made[0].stop
        return made[0]

    def _interval(self, size: int) -> int:
        return max(self._target.sample_bytes, size // self._target.most_samples)

    def _pieces(
        self, blocks: Iterable[tuple[bytes, bytes]], last: bytes, size: int, made: list[Run]
    ) -> Iterator[bytes]:
        target, words, keys, at, largest = self._target, array("Q"), bytearray(), self._size, 0
        # Each run's samples begin elsewhere. Those of like runs would otherwise bunch at the same quantiles.
        interval, samples = self._interval(size), []
        unsampled, plain_stop = checksum_of(last) % interval, self._size + target.plain_bytes - self._written
        for key, block in blocks:
            yield (stored := self._compress(block) if at > plain_stop else block)
            keys += key
            words.extend((at, checksum_of(stored), stored is not block, len(keys)))
            at, largest = at + len(stored), max(largest, len(block))
            intervals, unsampled = divmod(unsampled + len(block), interval)
            if intervals:
                samples.append((key, intervals * interval))
        yield (index := b"".join([array("Q", [len(words) // _WORDS]), words, keys]))
        weight = largest + len(index) + min(2 * target.window_bytes, 2 * (at - self._size))
        places, ends = (self._size, at, at + len(index)), (bytes(keys[: words[_KEY_END]]), last)
        made.append(Run((target.number, self._name), *places, checksum_of(index), size, weight, *ends, samples))

    def _compress(self, block: bytes) -> bytes:
        self._untried -= 1
        if self._untried >= 0:
            return block
        self._compressor = self._compressor or zstd.library().ZstdCompressor(1)
        compressed: bytes = self._compressor.compress(block, self._compressor.FLUSH_FRAME)
        if 4 * len(compressed) < 3 * len(block):
            return compressed
        self._untried = _UNTRIED_BLOCKS
        return block


def read_run(folders: Sequence[Folder], run: Run, lower: bytes, upper: bytes | None) -> Iterator[bytes]:
    """The blocks from the one that may hold the key `lower` on. Those below `upper` are fetched ahead."""
    folder, name = folders[run.file[0]], run.file[1]
    try:
        index = memoryview(_indexes.of(folder, run))
        count = index[:8].cast("Q")[0]
        words, keys = index[8 : 8 + 8 * _WORDS * count].cast("Q"), index[8 + 8 * _WORDS * count :]
        key_ends = words[_KEY_END::_WORDS]

        def key_of(block: int) -> bytes:
            return bytes(keys[key_ends[block - 1] if block else 0 : key_ends[block]])

        first = max(0, bisect_left(range(count), lower, key=key_of) - 1)
        wanted = count if upper is None else bisect_left(range(count), upper, first, key=key_of)
        edges = array("Q", words[_WORDS * first + _OFFSET :: _WORDS].tobytes()) + array("Q", [run.index_start])
        for block, stored in enumerate(folder.slices(name, edges, wanted - first, run.weight // 2), first):
            if checksum_of(stored) != words[_WORDS * block + _CHECKSUM]:
                raise _lost(f"{folder.path}/{name}", "is damaged")
            yield zstd.library().decompress(stored) if words[_WORDS * block + _COMPRESSED] else stored
    except FileNotFoundError:
        check_seen(folder, "spill")
        raise _lost(f"{folder.path}/{name}", "is missing") from None


class _Indexes:
    """Keeps those that came from a store, since each range of keys needs them all again."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], bytes] = {}
        self._size, self._lock = 0, threading.Lock()

    def of(self, folder: Folder, run: Run) -> bytes:
        if index := self._kept.get(known := (run.file[1], run.checksum)):
            return index
        if checksum_of(index := folder.read(run.file[1], run.index_start, run.stop)) != run.checksum:
            raise _lost(f"{folder.path}/{run.file[1]}", "is damaged")
        if folder.is_remote:
            with self._lock:
                self._kept[known], self._size = index, self._size + len(index)
                while self._size > _KEPT_INDEX_BYTES and self._kept:
                    self._size -= len(self._kept.pop(next(iter(self._kept))))
        return index


_indexes = _Indexes()


def check_runs(folders: Sequence[Folder], runs: Iterable[Run]) -> None:
    """Raise if a file is missing or too short. Damage is noticed when it is read."""
    lengths = [folder.lengths() for folder in folders]
    for run in runs:
        if lengths[run.file[0]].get(run.file[1], 0) < run.stop:
            raise _lost(f"{folders[run.file[0]].path}/{run.file[1]}", "is missing or cut short")


def _lost(path: str, problem: str) -> FileChangedError:
    return FileChangedError(
        f"the spilled run {path} {problem}. If you have moved it, pass its new place as `spill`. Otherwise delete "
        "the checkpoint, if there is one, and run the job again, with a `spill` folder that nothing else cleans"
    )
