"""The last stage of a Parquet `save`: workers encode row groups, and the caller joins them under one footer."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from blockalloc.formats.parquet.footers import MAGIC, file_ending
from blockalloc.formats.parquet.rowgroups import encode_stretch
from blockalloc.formats.pieces import Whole
from blockalloc.formats.writer import HeaderPolicy
from blockalloc.io.staging.base import Staging
from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.stretches import Stretch, fetch
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.sinks.base import RunStage, Sink, Stage
from blockalloc.sinks.files.contents import open_contents
from blockalloc.sinks.files.manifest import OutputFile, OutputManifest
from blockalloc.sinks.files.packer import Packed, decompressed
from blockalloc.sinks.files.tasks import Task


class Group(NamedTuple):
    """About a row group's worth of an unfinished file."""

    file: int
    stretches: list[Stretch]
    is_last: bool


class RowGroupSink(Sink):
    """Gives one new file for each unfinished one, in order, in its final form. `encode` is `encode_groups`."""

    operation = "encode"

    def __init__(self, encode: Any, staging: Staging, settings: Settings, first_number: int, names: list[str]) -> None:
        super().__init__(encode, Flow(ordered=True, backpressure=True))
        self._staging, self._settings, self._first_number, self._names = staging, settings, first_number, names
        self._state: dict[str, Any] = {"files": [], "footers": []}

    def restore(self, state: Any, complete: bool) -> None:
        self._state = state

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        first, files = self._first_number, [OutputFile(*fields) for fields in self._state["files"]]
        self._footers: list[tuple[int, bytes]] = self._state["footers"]  # of the open file's groups, with their offsets
        contents = functools.partial(
            open_contents, self._staging, stage.settings, self._state, lambda number: self._names[number - first], True
        )
        self._manifest = OutputManifest(contents, files, _Magic(), first_number=first)
        cleanup.callback(self._manifest.contents.close)
        self.flow, self.writer = self._manifest.contents.flow(self.flow), self._manifest.contents.writer(None, 1 << 62)

    def commit(self, report: Report) -> Iterable[Any]:
        packed: Packed
        for packed in report.values():
            self._manifest.commit(0, packed._replace(headings=[None] * len(packed.keys)))
            for index, (footer, is_last) in enumerate(packed.headings):
                file = self._manifest.latest(0, packed.keys[index])
                self._footers.append((file.length - packed.lengths[index], footer))
                if is_last:
                    self._manifest.append(file, file_ending(self._footers))
                    self._manifest.contents.end(file.number)
                    self._footers = []
        return ()

    def snapshot(self) -> Any:
        return self._manifest.snapshot() | {"footers": self._footers}

    def park(self, result: Packed) -> Any:
        return self._manifest.park(result)

    def unpark(self, stored: Any) -> Packed:
        return Packed(*stored)

    def finish(self, run: RunStage) -> Iterable[OutputFile]:
        self._manifest.finish(run, self._staging, self._settings, self._names)
        return self._manifest.files


class _Magic(HeaderPolicy):
    def top(self, heading: Any) -> bytes:
        return MAGIC


def encode_groups(
    schema: pa.Schema, left_out: str | None, folder: Folder, codec: str | None, task: Task
) -> list[Whole]:
    pieces, buffers = [], iter(fetch(folder, [stretch for group in task.items for stretch in group.stretches]))
    for file, stretches, is_last in task.items:
        own = [next(buffers) for _ in stretches]
        data = own[0] if len(own) == 1 and not codec else decompressed(codec, own)
        pages, footer = encode_stretch(schema, left_out, data)
        pieces.append(Whole(pages, 0, (footer, is_last), str(file)))
    return pieces
