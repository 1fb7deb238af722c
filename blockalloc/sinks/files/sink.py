"""The sink of `save` and `write`: workers encode, compress and write, and the caller hands out extents."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from blockalloc.formats.writer import HeaderPolicy
from blockalloc.io.scan import Scan
from blockalloc.io.staging.folder import Entry
from blockalloc.io.staging.spool import Spools
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import RunStage, Sink, Stage
from blockalloc.sinks.files.destination import Destination
from blockalloc.sinks.files.manifest import MAX_FILES, OutputFile, OutputManifest
from blockalloc.sinks.files.packer import Packed, Packer

_PIECES_IN_A_SHARD = 8
_BATCH_OUTPUT_BYTES = 8 << 20
_TRIED_INPUTS = 100  # for a header, since some may be empty


class FileSink(Sink):
    """Its function gives a batch's pieces. It gives the number of records in each file, once they are published."""

    publishes = True
    _stages_final_bytes = True  # else only a checkpoint needs them to reach the disk

    def __init__(
        self,
        function: Callable[[Any], Any],
        flow: Flow,
        headers: HeaderPolicy,
        destination: Destination,
        codec: str | None,
        shard_bytes: int | None,
    ) -> None:
        super().__init__(function, flow)
        self._headers, self._destination, self._codec, self._shard_bytes = headers, destination, codec, shard_bytes
        self._template, self._staging = destination.template, destination.staging
        self.by_input = destination.by_input
        self._state: dict[str, Any] = {"files": []}
        self._complete = False
        self._published: list[Entry] = []

    def check(self, scan: Scan) -> None:
        self._destination.check(scan)

    def restore(self, state: dict[str, Any], complete: bool) -> None:
        self._state, self._complete = state, complete

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        scan, settings, destination, staging = stage.scan.first, stage.settings, self._destination, self._staging
        self._scan, self._settings = scan, settings
        if "published" in self._state:
            self.publishes, self._published = False, [Entry(*entry) for entry, _ in self._state["published"]]
            return
        if self._complete and destination.journal is not None:
            with staging.turn_to_publish():
                staging.finish(destination.journal)
            self.publishes, self._published = False, destination.journal
            return
        destination.check(scan)
        staging.start_afresh()
        if (files := self._resumed_files()) is None:
            self.publishes = False
            return
        self._token = staging.token(self._state.get("token")) if settings.checkpoint else None
        self._spooling = cleanup.enter_context(contextlib.ExitStack())
        self._spools = spools = Spools(
            staging.folder, staging.lock, self._stages_final_bytes or bool(settings.checkpoint)
        )
        self._spooling.callback(spools.close)
        most_files = MAX_FILES + len(destination.input_names) - 1
        self._manifest = OutputManifest(
            staging, spools, files, self._headers, self._codec, self._shard_bytes, most_files
        )
        registry = None if settings.in_caller or settings.client is not None else spools.registry
        allowance = output_allowance(stage) if self.flow.output_sizes_batches else piece_bytes(self._shard_bytes)
        self.writer = functools.partial(Packer, self._codec, registry, allowance)

    def commit(self, report: Report) -> Iterable[Any]:
        for packed in report.values():
            self._commit_pieces(report, packed)
        return ()

    def snapshot(self) -> dict[str, Any]:
        if not self.publishes:
            return {"published": [(tuple(entry), self._template.stamp(entry.name)) for entry in self._published]}
        with self._writing():
            self._manifest.sync()
        return {"files": [file.fields() for file in self._manifest.files], "token": self._token}

    def park(self, result: Packed) -> tuple[Any, ...]:
        return self._manifest.park(result)

    def unpark(self, stored: tuple[Any, ...]) -> Packed:
        return Packed(*stored)

    def still_stands(self, state: dict[str, Any]) -> bool:
        return all(self._template.stamp(Entry(*entry).name) == stamp for entry, stamp in state["published"])

    def finish(self, run: RunStage) -> Iterable[Any]:
        if self.publishes:
            with self._writing():
                self._add_empty_files()
                self._manifest.end_files()
                self._manifest.sync()
                self._spooling.close()
                names = self._destination.names(files := self._manifest.files)
                self._rewrite(run, files)
                self.publishes, self._published = False, self._destination.publish(files, names)
        entries = sorted(self._published, key=lambda entry: entry.name)
        return [{self._template.shown(entry.name): entry.records for entry in entries}]

    def _commit_pieces(self, report: Report, packed: Packed) -> None:
        with self._writing():
            self._manifest.commit(self._output_of(report), packed)

    def _output_of(self, report: Report) -> int:
        return report.spans[0].part if self._destination.by_input else 0

    def _rewrite(self, run: RunStage, files: list[OutputFile]) -> None:
        """Give the complete files their final form."""
        if self._codec:
            from blockalloc.sinks.files.repack import repack

            repack(run, self._staging, files, self._codec, self._settings)

    def _add_empty_files(self) -> None:
        """A valid file for each output that got no records. A key that never occurred has none."""
        by_input = self._destination.by_input
        for part in () if "key" in self._template.fields else range(len(self._destination.input_names)):
            if not (self._manifest.has_output(part) or (by_input and self._scan.has_nothing_of(part))):
                heading = self._headers.of_nothing(empty_batches(self._scan, part if by_input else None))
                self._manifest.add_empty(part, heading)

    def _resumed_files(self) -> list[OutputFile] | None:
        """The unfinished outputs, cut back to the checkpoint; None if they have been published."""
        state = self._state
        if "files" in state:
            files = [OutputFile(*fields) for fields in state["files"]]
        else:  # format version 1: one file, beside the target
            files, root = [OutputFile(0, 0, "", 0, None, state["length"])], self._template.root
            with contextlib.suppress(FileNotFoundError):
                os.replace(os.path.join(root, state["name"]), self._staging.path(0))
            if self._complete and not os.path.exists(self._staging.path(0)):
                with contextlib.suppress(FileNotFoundError):
                    if os.path.getsize(self._template.path) == state["length"]:
                        return None
        for file in files:
            self._staging.cut_back(file.number, file.length)
        return files

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = error.filename or self._template.path
            raise


def piece_bytes(shard_bytes: int | None) -> int:
    return max(1, (shard_bytes or 1 << 62) // _PIECES_IN_A_SHARD)


def output_allowance(stage: Stage) -> int:
    """How much output one batch should give at most. A function that only copies gets full batches."""
    run_bytes = stage.scan.full_run_bytes(stage.settings.batch_bytes, stage.sink.flow.batch_scale)
    return max(_BATCH_OUTPUT_BYTES, 2 * run_bytes)


def empty_batches(scan: Scan, part: int | None) -> Iterator[Any]:
    """An empty batch of one input, or of each of the first few."""
    return map(scan.empty_batch, range(min(len(scan.parts), _TRIED_INPUTS)) if part is None else [part])
