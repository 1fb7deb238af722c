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
from blockalloc.io.staging.folder import Staging
from blockalloc.io.staging.spool import Spools
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import Sink, Stage
from blockalloc.sinks.files.manifest import OutputFile, OutputManifest
from blockalloc.sinks.files.packer import Packed, Packer
from blockalloc.sinks.files.tasks import Task


class Stretch(NamedTuple):
    """About a row group's worth of a staged file."""

    path: str
    start: int
    stop: int
    is_last: bool


class RowGroupSink(Sink):
    """Gives one new file for each staged one, in order, and numbered from `first_number`."""

    operation = "encode"

    def __init__(self, staging: Staging, first_number: int, schema: pa.Schema, left_out: str | None) -> None:
        super().__init__(functools.partial(_encode, schema, left_out), Flow(ordered=True, backpressure=True))
        self._staging, self._first_number = staging, first_number
        self._files: list[OutputFile] = []
        self._footers: list[tuple[int, bytes]] = []  # of the unfinished file's stretches, with their offsets

    def restore(self, state: Any, complete: bool) -> None:
        self._files, self._footers = [OutputFile(*fields) for fields in state["files"]], state["footers"]
        for file in self._files:
            self._staging.cut_back(file.number, file.length)

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        staging = self._staging
        spools = cleanup.enter_context(contextlib.closing(Spools(staging.folder, staging.lock)))
        self._manifest = OutputManifest(staging, spools, self._files, _Magic(), first_number=self._first_number)
        self.writer = functools.partial(Packer, None, None if stage.settings.in_caller else spools.registry, 1 << 62)

    def commit(self, report: Report) -> Iterable[Any]:
        packed: Packed
        for packed in report.values():
            self._manifest.commit(0, packed._replace(headings=[None] * len(packed.keys)))
            for index, (footer, is_last) in enumerate(packed.headings):
                file = self._manifest.latest(0, packed.keys[index])
                self._footers.append((file.length - packed.lengths[index], footer))
                if is_last:
                    self._manifest.append(file, file_ending(self._footers))
                    self._footers = []
        return ()

    def snapshot(self) -> Any:
        self._manifest.sync()
        return {"files": [file.fields() for file in self._files], "footers": self._footers}

    def park(self, result: Packed) -> Any:
        return self._manifest.park(result)

    def unpark(self, stored: Any) -> Packed:
        return Packed(*stored)

    def finish(self, run: object) -> Iterable[OutputFile]:
        self._manifest.sync()
        return self._files


class _Magic(HeaderPolicy):
    def top(self, heading: Any) -> bytes:
        return MAGIC


def _encode(schema: pa.Schema, left_out: str | None, task: Task) -> list[Whole]:
    pieces = []
    for path, start, stop, is_last in task.items:
        pages, footer = encode_stretch(schema, left_out, path, start, stop)
        pieces.append(Whole(pages, 0, (footer, is_last), path.rpartition("/")[2]))
    return pieces
