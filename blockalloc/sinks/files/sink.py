"""The sink of `save` and `write`: workers encode, compress and write, and the caller hands out extents."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from blockalloc.formats.writer import HeaderPolicy
from blockalloc.io.scan import Scan
from blockalloc.io.staging.base import Entry
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import RunStage, Sink, Stage
from blockalloc.sinks.files.contents import open_contents
from blockalloc.sinks.files.destination import Destination
from blockalloc.sinks.files.manifest import MAX_FILES, OutputFile, OutputManifest
from blockalloc.sinks.files.packer import Packed
from blockalloc.sinks.files.repack import in_long_members

if TYPE_CHECKING:
    from blockalloc.sinks.files.contents.assembly import Convert

_PIECES_IN_A_SHARD = 8
_BATCH_OUTPUT_BYTES = 8 << 20
_SMALL_PIECE_BYTES = 48 << 10  # on average; these take about a fifth more room than long ones
_TRIED_INPUTS = 100  # for a header, since some may be empty


class FileSink(Sink):
    """Its function gives a batch's pieces. It gives the number of records in each file, once they are published."""

    publishes = True
    _stages_final_bytes = True  # else only a checkpoint needs them to reach the disk
    _is_released = True  # release 0.2 could write this from a cluster whose workers do not see the output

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
        self._staging.claim()
        self._destination.check_shared()

    def restore(self, state: dict[str, Any], complete: bool) -> None:
        self._state, self._complete = state, complete

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        scan, settings, destination, staging = stage.scan.first, stage.settings, self._destination, self._staging
        self._scan, journal = scan, staging.claim()
        if "published" in self._state:
            self.publishes, self._published = False, [Entry(*entry) for entry, _ in self._state["published"]]
            return
        if self._complete and journal is not None:
            with staging.turn_to_publish():
                staging.finish(journal)
            self.publishes, self._published = False, journal
            return
        destination.check(scan)
        staging.start_afresh()
        if (files := self._resumed_files()) is None:
            self.publishes = False
            return
        self._token = staging.token(self._state.get("token")) if settings.checkpoint else None
        writing = destination.settings_for_writing(settings, self._is_released and stage.scan is scan)
        # The stages that follow mostly wait, or run in libraries; and no other process may see the store.
        self._settings = writing._replace(threads=True) if staging.files.is_remote else writing
        is_durable = self._stages_final_bytes or bool(settings.checkpoint)
        contents = functools.partial(open_contents, staging, writing, self._state, self._early_name, is_durable)
        most_files = MAX_FILES + len(destination.input_names) - 1
        self._manifest = OutputManifest(contents, files, self._headers, self._codec, self._shard_bytes, most_files)
        cleanup.callback(self._manifest.contents.close)
        self.flow = self._manifest.contents.flow(self.flow)
        allowance = output_allowance(stage) if self.flow.output_sizes_batches else piece_bytes(self._shard_bytes)
        self.writer = self._manifest.contents.writer(self._codec, allowance)

    def commit(self, report: Report) -> Iterable[Any]:
        for packed in report.values():
            self._commit_pieces(report, packed)
        return ()

    def snapshot(self) -> dict[str, Any]:
        if not self.publishes:
            return {"published": [(tuple(entry), self._template.stamp(entry.name)) for entry in self._published]}
        with self._writing():
            return self._manifest.snapshot() | {"token": self._token}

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
                names = self._destination.names(files := self._manifest.files)
                self._finish_files(run, names)
                self.publishes, self._published = False, self._destination.publish(files, names)
        entries = sorted(self._published, key=lambda entry: entry.name)
        return [{self._template.shown(entry.name): entry.records for entry in entries}]

    def _commit_pieces(self, report: Report, packed: Packed) -> None:
        with self._writing():
            self._manifest.commit(self._output_of(report), packed)

    def _output_of(self, report: Report) -> int:
        return report.spans[0].part if self._destination.by_input else 0

    def _finish_files(self, run: RunStage, names: list[str]) -> None:
        """Give the complete files their final form."""
        self._manifest.finish(run, self._staging, self._settings, names, self._converter)

    def _converter(self, file: OutputFile) -> "Convert | None":
        """Those that came in small pieces are compressed again, as with many keys, slow functions or strict filters."""
        if not (self._codec and file.pieces > 1 and file.size < file.pieces * _SMALL_PIECE_BYTES):
            return None
        return functools.partial(in_long_members, self._codec)

    def _early_name(self, number: int) -> str | None:
        """A key that is not a str may yet have to give way to one that is."""
        file = self._manifest.numbered(number)
        if not self._stages_final_bytes or "/" in file.key or self._converter(file):
            return None
        return self._destination.names([file])[0]

    def _add_empty_files(self) -> None:
        """A valid file for each output that got no records. A key that never occurred has none."""
        by_input = self._destination.by_input
        for part in () if "key" in self._template.fields else range(len(self._destination.input_names)):
            if not (self._manifest.has_output(part) or (by_input and self._scan.has_nothing_of(part))):
                heading = self._headers.of_nothing(empty_batches(self._scan, part if by_input else None))
                self._manifest.add_empty(part, heading)

    def _resumed_files(self) -> list[OutputFile] | None:
        """The unfinished outputs; None if they have been published."""
        state = self._state
        if "files" in state:
            files = [OutputFile(*fields) for fields in state["files"]]
        else:  # format version 1: one file, beside the target
            files, root = [OutputFile(0, 0, "", 0, None, state["length"])], self._template.root
            with contextlib.suppress(FileNotFoundError):
                os.replace(os.path.join(root, state["name"]), f"{self._staging.folder}/0")
            if self._complete and not self._staging.files.has("0"):
                with contextlib.suppress(FileNotFoundError):
                    if os.path.getsize(self._template.path) == state["length"]:
                        return None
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
