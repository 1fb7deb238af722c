"""Compressing files again that came in small pieces, as with many keys, slow functions or strict filters."""

import contextlib
import functools
import itertools
import os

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

_SMALL_PIECE_BYTES = 48 << 10  # on average; these take about a fifth more room than long ones


def repack(run: RunStage, staging: Staging, files: list[OutputFile], codec: str, settings: Settings) -> None:
    """Those files get new numbers and lengths. The old ones stay, since a checkpoint may count on them."""
    chosen = [file for file in files if file.pieces > 1 and file.ends - file.begins < file.pieces * _SMALL_PIECE_BYTES]
    if not chosen:
        return
    moves = []
    for number, file in enumerate(chosen, files[-1].number + 1):
        moves.append(((staging.path(file.number), staging.path(number)), file.ends - file.begins))
        file.number = number
    run_tasks(run, moves, lambda: MapSink(functools.partial(_recompress_all, codec), ordered=False), settings)
    for file in chosen:
        file.length = os.path.getsize(staging.path(file.number))
    staging.sync([file.number for file in chosen])


def _recompress_all(codec: str, task: Task) -> None:
    for old, new in task.items:
        _recompress(codec, old, new)


def _recompress(codec: str, old: str, new: str) -> None:
    source, compress = DecompressedSource(OpenFile.pin(old, old), named_codec(codec), False, {}), compressor(codec)
    with contextlib.closing(source), open(new, "wb") as output:
        for offset in itertools.count(0, MEMBER_BYTES):
            data, at_end = source.fetch(offset, MEMBER_BYTES)
            if data or not offset:
                output.write(compress(data))
            if at_end:
                break
