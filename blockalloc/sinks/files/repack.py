"""Writing complete files again, in a stage of their own."""

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import WorkerLostError
from blockalloc.core.spans import Location
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.codecs import named_codec
from blockalloc.io.codecs.decoded import DecompressedSource
from blockalloc.io.local import OpenFile
from blockalloc.io.parts import SequentialPart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import Scan
from blockalloc.io.staging.folder import Staging
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import RunStage, Stage
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.packer import MEMBER_BYTES, compressor
from blockalloc.sinks.stream import MapSink

_SMALL_PIECE_BYTES = 48 << 10  # on average; these take about a fifth more room than long ones
_GROUP_BYTES = 1 << 20  # of files for one call
_INLINE_BYTES = 2 << 20  # less than this is not worth waking workers for

Move = tuple[str, str]


class _Group:
    """Some files, each with the path of its replacement. To the engine it is a batch."""

    start, stop, buffer, state = 0, 1, b"", None

    def __init__(self, moves: list[Move]) -> None:
        self.moves = moves


class _GroupScan(Scan):
    def __init__(self, groups: list[list[Move]]) -> None:
        self._groups = groups
        self.parts = [SequentialPart("unfinished output", 1)] * len(groups)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        return _GroupReader(self._groups[part])

    def describe(self, location: Location) -> str:
        return "while giving the output its final form"


class _GroupReader(Reader):
    def __init__(self, moves: list[Move]) -> None:
        self._moves = moves
        self.stored = 0

    def read(self, run_bytes: int, batch_bytes: int) -> _Group:
        self.offset = self.stop
        return _Group(self._moves)


def repack(run: RunStage, staging: Staging, files: list[OutputFile], codec: str, settings: Settings) -> None:
    """Compress again the files that came in small pieces, as with many keys, slow functions or strict filters."""
    chosen = [file for file in files if file.pieces > 1 and file.ends - file.begins < file.pieces * _SMALL_PIECE_BYTES]
    rewrite(run, staging, files, chosen, functools.partial(_recompress, codec), settings)


def rewrite(
    run: RunStage,
    staging: Staging,
    files: list[OutputFile],
    chosen: list[OutputFile],
    convert: Callable[[str, str], None],
    settings: Settings,
) -> None:
    """Give the `chosen` files new numbers and lengths. The old ones stay, since a checkpoint may count on them."""
    if not chosen:
        return
    groups: list[list[Move]] = []
    size = _GROUP_BYTES
    for number, file in enumerate(chosen, files[-1].number + 1):
        if size >= _GROUP_BYTES:
            groups.append([])
            size = 0
        groups[-1].append((staging.path(file.number), staging.path(number)))
        file.number, size = number, size + file.ends - file.begins
    inline = len(groups) == 1 or sum(file.ends - file.begins for file in chosen) < _INLINE_BYTES
    settings = Settings(0 if inline else settings.workers, settings.threads, sync=False)
    stage = Stage(
        _GroupScan(groups), None, MapSink(functools.partial(_convert_group, convert), ordered=False), settings
    )
    try:
        deque(run(stage), maxlen=0)
    except WorkerLostError:  # each death costs a whole file, and the job is too near its end to give up
        deque(run(stage._replace(settings=settings._replace(threads=True))), maxlen=0)
    for file in chosen:
        file.length = os.path.getsize(staging.path(file.number))
    staging.sync([file.number for file in chosen])


def _convert_group(convert: Callable[[str, str], None], group: Any) -> None:
    for old, new in group.moves:
        convert(old, new)


def _recompress(codec: str, old: str, new: str) -> None:
    source, compress = DecompressedSource(OpenFile.pin(old, old), named_codec(codec), False, {}), compressor(codec)
    with contextlib.closing(source), open(new, "wb") as output:
        for offset in itertools.count(0, MEMBER_BYTES):
            data, at_end = source.fetch(offset, MEMBER_BYTES)
            if data or not offset:
                output.write(compress(data))
            if at_end:
                break
