"""Compressing complete files, in a stage of their own."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable

from blockalloc.io.codecs import named_codec
from blockalloc.io.codecs.decoded import DecompressedSource
from blockalloc.io.local import OpenFile
from blockalloc.io.staging.folder import Staging
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import RunStage
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.packer import MEMBER_BYTES, compressor
from blockalloc.sinks.files.tasks import Task, run_tasks
from blockalloc.sinks.stream import MapSink

Convert = Callable[[str, str], None]  # from one path to another

_SMALL_PIECE_BYTES = 48 << 10  # on average; these take about a fifth more room than long ones


def repack(run: RunStage, staging: Staging, files: list[OutputFile], codec: str, settings: Settings) -> None:
    """Compress again those that came in small pieces, as with many keys, slow functions or strict filters."""
    chosen = [file for file in files if file.pieces > 1 and file.ends - file.begins < file.pieces * _SMALL_PIECE_BYTES]
    _rewrite(run, staging, files, chosen, functools.partial(_recompress, codec), settings)


def compress_whole(run: RunStage, staging: Staging, files: list[OutputFile], codec: str, settings: Settings) -> None:
    """Compress each as one member."""
    _rewrite(run, staging, files, files, functools.partial(_compress, codec), settings)


def _rewrite(
    run: RunStage,
    staging: Staging,
    files: list[OutputFile],
    chosen: list[OutputFile],
    convert: Convert,
    settings: Settings,
) -> None:
    """The `chosen` files get new numbers and lengths. The old ones stay, since a checkpoint may count on them."""
    if not chosen:
        return
    moves = []
    for number, file in enumerate(chosen, files[-1].number + 1):
        moves.append(((staging.path(file.number), staging.path(number)), file.ends - file.begins))
        file.number = number
    run_tasks(run, moves, lambda: MapSink(functools.partial(_convert_all, convert), ordered=False), settings)
    for file in chosen:
        file.length = os.path.getsize(staging.path(file.number))
    staging.sync([file.number for file in chosen])


def _convert_all(convert: Convert, task: Task) -> None:
    for old, new in task.items:
        convert(old, new)


def _compress(codec: str, old: str, new: str) -> None:
    stream = named_codec(codec).stream_compressor()
    with open(old, "rb") as source, open(new, "wb") as output:
        while data := source.read(MEMBER_BYTES):
            output.write(stream.compress(data))
        output.write(stream.flush())


def _recompress(codec: str, old: str, new: str) -> None:
    source, compress = DecompressedSource(OpenFile.pin(old, old), named_codec(codec), False, {}), compressor(codec)
    with contextlib.closing(source), open(new, "wb") as output:
        for offset in itertools.count(0, MEMBER_BYTES):
            data, at_end = source.fetch(offset, MEMBER_BYTES)
            if data or not offset:
                output.write(compress(data))
            if at_end:
                break
