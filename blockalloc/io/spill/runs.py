"""Sorted runs in files. Each worker appends to a file of its own, and anybody reads by offset, keeping no descriptor.

A run is its blocks and then their index, all checksummed. The index is the number of blocks, four words for each
(its offset, its checksum, whether it is compressed, and where its first key ends), and those keys.
"""

import contextlib
import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as checksum_of

from blockalloc.core.errors import FileChangedError
from blockalloc.io import hints
from blockalloc.io.codecs import zstd
from blockalloc.io.spill.folder import explaining_spill

BLOCK_BYTES = 32 << 10
KEY_BYTES = 1024  # indexes and samples have no more of a key, so neither may a bound

_OFFSET, _CHECKSUM, _COMPRESSED, _KEY_END = range(_WORDS := 4)
_SAMPLE_BYTES, _MOST_SAMPLES = 256 << 10, 64
_WRITE_BYTES = 1 << 20
_ADVICE_BLOCKS = 64
_UNTRIED_BLOCKS = 32  # after one that did not shrink by a quarter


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
    folder: str
    plain_bytes: int  # that a worker writes before it begins to compress
    durable: bool


class RunFile:
    """One worker's file."""

    def __init__(self, target: RunTarget) -> None:
        self._target, self._name, self._size = target, os.urandom(8).hex(), 0
        self._compressor: Any = None
        self._untried = 0

    def append(self, blocks: Iterable[tuple[bytes, bytes]], last: bytes, size: int) -> Run:
        """Write blocks of `size` bytes in all, each of which comes with its first key."""
        start, path = self._size, os.path.join(self._target.folder, self._name)
        with explaining_spill(os.path.dirname(self._target.folder)):
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                with open(fd, "wb", _WRITE_BYTES, closefd=False) as file:
                    file.seek(start)
                    run = self._write(file, blocks, last, size)
                if self._target.durable:  # so that the checkpoint has less to wait for
                    hints.start_writeback(fd, start, run.stop - start)
            except OSError:
                with contextlib.suppress(OSError):
                    os.ftruncate(fd, start)  # which leaves room for the checkpoint
                raise
            finally:
                os.close(fd)
        self._size = run.stop
        return run

    def _write(self, file: Any, blocks: Iterable[tuple[bytes, bytes]], last: bytes, size: int) -> Run:
        words, keys, at, largest = array("Q"), bytearray(), self._size, 0
        # Each run's samples begin elsewhere. Those of like runs would otherwise bunch at the same quantiles.
        interval, samples = max(_SAMPLE_BYTES, size // _MOST_SAMPLES), []
        unsampled = checksum_of(last) % interval
        for key, block in blocks:
            stored = self._compress(block) if at > self._target.plain_bytes else block
            keys += key
            words.extend((at, checksum_of(stored), stored is not block, len(keys)))
            at, largest = at + file.write(stored), max(largest, len(block))
            intervals, unsampled = divmod(unsampled + len(block), interval)
            if intervals:
                samples.append((key, intervals * interval))
        index = b"".join([array("Q", [len(words) // _WORDS]), words, keys])
        places = self._size, at, at + file.write(index)
        ends = bytes(keys[: words[_KEY_END]]), last
        return Run(
            (self._target.number, self._name), *places, checksum_of(index), size, largest + len(index), *ends, samples
        )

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


def read_run(folders: Sequence[str], run: Run, lower: bytes, upper: bytes | None) -> Iterator[bytes]:
    """The blocks from the one that may hold the key `lower` on. Those below `upper` are fetched ahead."""
    path = os.path.join(folders[run.file[0]], run.file[1])
    index = memoryview(_read(path, run.index_start, run.stop, run.checksum))
    count = index[:8].cast("Q")[0]
    words, keys = index[8 : 8 + 8 * _WORDS * count].cast("Q"), index[8 + 8 * _WORDS * count :]
    key_ends = words[_KEY_END::_WORDS]

    def key_of(block: int) -> bytes:
        return bytes(keys[key_ends[block - 1] if block else 0 : key_ends[block]])

    def offset_of(block: int) -> int:
        return words[_WORDS * block + _OFFSET] if block < count else run.index_start

    first = max(0, bisect_left(range(count), lower, key=key_of) - 1)
    wanted = count if upper is None else bisect_left(range(count), upper, first, key=key_of)
    for block in range(first, count):
        ahead = 0 if (block - first) % _ADVICE_BLOCKS else offset_of(min(block + 2 * _ADVICE_BLOCKS, wanted))
        stored = _read(path, offset_of(block), offset_of(block + 1), words[_WORDS * block + _CHECKSUM], ahead)
        yield zstd.library().decompress(stored) if words[_WORDS * block + _COMPRESSED] else stored


def check_runs(folders: Sequence[str], runs: Iterable[Run]) -> None:
    """Raise if a file is missing or too short. Damage is noticed when it is read."""
    lengths: dict[tuple[int, str], int] = {}
    for run in runs:
        lengths[run.file] = max(run.stop, lengths.get(run.file, 0))
    for (number, name), length in lengths.items():
        if not os.path.isfile(path := os.path.join(folders[number], name)) or os.path.getsize(path) < length:
            raise _lost(path, "is missing or cut short")


def _read(path: str, start: int, stop: int, checksum: int, ahead: int = 0) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        raise _lost(path, "is missing") from None
    try:
        if ahead > stop:
            os.posix_fadvise(fd, start, ahead - start, os.POSIX_FADV_WILLNEED)
        data = os.pread(fd, stop - start, start)
        while len(data) < stop - start and (more := os.pread(fd, stop - start - len(data), start + len(data))):
            data += more
    finally:
        os.close(fd)
    if len(data) < stop - start or checksum_of(data) != checksum:
        raise _lost(path, "is damaged")
    return data


def _lost(path: str, problem: str) -> FileChangedError:
    return FileChangedError(
        f"the spilled run {path} {problem}. If you have moved it, pass its new place as `spill`. Otherwise delete "
        "the checkpoint, if there is one, and run the job again, with a `spill` folder that nothing else cleans"
    )
