"""The sink of a Parquet `save`. It settles the schema as pieces come, and at the end has them encoded."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from blockalloc.core.errors import CheckpointRefusedError, FormatWarning
from blockalloc.core.notices import warn_user
from blockalloc.core.spans import Location
from blockalloc.formats.parquet.arrays import array_of
from blockalloc.formats.parquet.batches import deserialize
from blockalloc.formats.parquet.casts import Misfit
from blockalloc.formats.parquet.rowgroups import GROUP_BYTES, GROUP_ROWS
from blockalloc.formats.parquet.schemas import SchemaUnion, common_type, for_other_rows, ranges_of
from blockalloc.formats.parquet.writer import Findings, ParquetWriter, naming_the_record
from blockalloc.io.scan import Scan
from blockalloc.io.staging.base import digest
from blockalloc.io.storage.places import child_of, folder_at, parent_of
from blockalloc.io.storage.stretches import divided
from blockalloc.runtime.messages import Report
from blockalloc.sinks.base import RunStage, Stage
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.packer import Packed, decompressed
from blockalloc.sinks.files.rowgroups import Group, RowGroupSink, encode_groups
from blockalloc.sinks.files.sink import FileSink, empty_batches
from blockalloc.sinks.files.tasks import run_tasks


class ParquetSink(FileSink):
    _stages_final_bytes = _is_released = False

    def __init__(self, writer: ParquetWriter, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._format_writer, self._union = writer, SchemaUnion()
        self._given = None if writer.schema is None else [str(field) for field in writer.schema]
        self._cuts: dict[int, list[tuple[int, int, int]]] = {}  # by file: its length, rows and size where groups end
        self._codec = "zstd" if self._staging.files.is_remote else None
        folder = re.search(r"(?:^|/)(\w+)=\{key\}/", self._template.path)
        writer.partition, self._repeats_key = folder and folder[1], True
        self._template.names_column = bool(folder)

    def restore(self, state: dict[str, Any], complete: bool) -> None:
        super().restore(state, complete)
        if "schema" in state:
            self._union.restore(state["schema"])
            self._repeats_key, self._cuts = state["repeats_key"], state["cuts"]
            if state["given"] != self._given:
                self._check_new_schema(state["given"] is None, complete)

    def still_stands(self, state: dict[str, Any]) -> bool:
        return state["given"] == self._given and super().still_stands(state)

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        super().open(stage, cleanup)
        self._stage_scan, writer = stage.scan, self._format_writer
        checkpoint = stage.settings.checkpoint
        self._encoding_checkpoint = checkpoint and f"{self._staging.folder}/encoding"
        if checkpoint and self._staging.files.is_remote:  # it holds a pickle, so it may not lie with the output
            name = f".blockalloc-{digest(os.path.basename(checkpoint))[:16]}.encoding"
            self._encoding_checkpoint = child_of(parent_of(checkpoint), name)
        if not self._complete:
            self._forget_encoding()
        if writer.schema is None and writer.options.unchanged and writer.options.source.is_columnar:
            writer.schema = _schema_of_inputs(scan := stage.scan.first)
            if writer.schema and (stage.chain or len(scan.parts) > 1):
                writer.keeps_categories = stage.scan is scan and not (stage.chain and stage.chain.reads_ahead)
                writer.schema = for_other_rows(writer.schema, not writer.keeps_categories, len(scan.parts) > 1)

    def commit(self, report: Report) -> Iterable[Any]:
        for packed in report.values():
            self._repeats_key &= packed.headings[0].repeats_key
            if packed.headings[0].type is not None:
                self._note_types(packed, report)
            self._commit_pieces(report, packed._replace(headings=[None] * len(packed.keys)))
            for key in set(packed.keys):
                self._cut_if_full(self._manifest.latest(self._output_of(report), key))
        return ()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "schema": self._union.state(),
            "given": self._given,
            "repeats_key": self._repeats_key,
            "cuts": self._cuts,
        }

    def park(self, result: Packed) -> tuple[Any, ...]:
        kind, *rest = result.headings[0]
        stored = None if kind is None else pa.schema(kind).serialize().to_pybytes(), *rest
        return super().park(result._replace(headings=[stored]))

    def unpark(self, stored: tuple[Any, ...]) -> Packed:
        kind, *rest = (packed := super().unpark(stored)).headings[0]
        kind = None if kind is None else pa.struct(pa.ipc.read_schema(pa.py_buffer(kind)))
        return packed._replace(headings=[Findings(kind, *rest)])

    def _finish_files(self, run: RunStage, names: list[str]) -> None:
        files = self._manifest.files
        try:
            schema = self._format_writer.schema or self._union.schema() or self._schema_of_header()
        except Misfit as misfit:
            raise self._noting_earlier_rows(misfit.error()) from None
        # pyarrow refuses a dataset that has a column both in its files and in its folders' names.
        partition, left_out = self._format_writer.partition, None
        names_are_keys = not any("~" in name for name in names)
        if self._repeats_key and names_are_keys and partition in schema.names and len(schema) > 1:
            schema, left_out = schema.remove(schema.get_field_index(partition)), partition
        if partition and not names_are_keys:
            warn_user(
                f"a key is too long for its folder's name, or shares that with another, so other programs will read a "
                f"wrong {partition!r} from {next(name for name in names if '~' in name)}; give `by` shorter keys",
                FormatWarning,
            )
        if not files:
            return
        contents, settings, staging = self._manifest.contents, self._settings, self._staging
        contents.sync()
        contents.close()
        encode = functools.partial(encode_groups, schema, left_out, staging.files, self._codec)
        make_sink = functools.partial(RowGroupSink, encode, staging, settings, files[-1].number + 1, names)
        sized = [pair for file in files for pair in self._groups(file)]
        encoded = run_tasks(run, sized, make_sink, settings, self._encoding_checkpoint)
        for file, final in zip(files, encoded, strict=True):
            file.number, file.length = final.number, final.length

    def finish(self, run: RunStage) -> Iterable[Any]:
        counts = super().finish(run)
        self._forget_encoding()
        return counts

    def _forget_encoding(self) -> None:
        if place := self._encoding_checkpoint:
            folder_at(parent_of(place)).remove([os.path.basename(place)])

    def _cut_if_full(self, file: OutputFile) -> None:
        _, rows, size = self._cuts.get(file.number, [(0, 0, 0)])[-1]
        if file.size - size >= GROUP_BYTES or file.records - rows >= GROUP_ROWS:
            self._cuts.setdefault(file.number, []).append((file.length, file.records, file.size))

    def _groups(self, file: OutputFile) -> Iterator[tuple[Group, int]]:
        cuts = [(length, size) for length, _, size in self._cuts.get(file.number, ()) if length < file.length]
        edges = itertools.pairwise([(0, 0), *cuts, (file.length, file.size)])
        lengths, sizes = zip(*((stop[0] - start[0], stop[1] - start[1]) for start, stop in edges), strict=True)
        groups = divided(self._manifest.contents.stretches(file.number, file.length), lengths[:-1])
        for index, (stretches, size) in enumerate(zip(groups, sizes, strict=True)):
            yield Group(file.number, stretches, index == len(cuts)), size

    def _schema_of_header(self) -> pa.Schema:
        options = self._format_writer.options
        headers = (getattr(batch, "header", None) for batch in empty_batches(self._scan, None) if options.unchanged)
        return pa.schema([(name, pa.string()) for name in options.header or next(filter(None, headers), ())])

    def _note_types(self, packed: Packed, report: Report) -> None:
        span, (kind, ranges, _) = report.spans[0], packed.headings[0]
        try:
            self._union = self._union.with_added(kind, ranges, span[:2])
        except Misfit as misfit:
            error = self._explained(misfit, packed)
            error.add_note(self._stage_scan.describe(Location(span)))
            raise self._noting_earlier_rows(error) from None

    def _noting_earlier_rows(self, error: Exception) -> Exception:
        if self._state["files"]:
            error.add_note("The rows that the checkpoint has saved count too; to change those, delete it")
        return error

    def _check_new_schema(self, had_none: bool, complete: bool) -> None:
        """A job that had none may be given one that its rows so far fit, until their encoding begins."""
        options = self._format_writer.options
        was_open = had_none and not (options.unchanged and options.source.is_columnar)
        if not was_open or (complete and self._union.is_writable):
            raise CheckpointRefusedError(
                f"the checkpoint is for save() with {'no' if had_none else 'another'} `schema`; pass the same "
                "arguments, or delete it to start again"
            )
        if column := self._union.first_misfit(options.schema):
            raise CheckpointRefusedError(
                f"the checkpoint has saved rows with the column {column}, unlike this `schema`; give it that type, or "
                "delete the checkpoint to start again"
            )

    def _explained(self, misfit: Misfit, packed: Packed) -> Exception:
        """The error, with the first record of the batch that does not fit."""
        stored, records = self._manifest.contents.read(packed.data, packed.lengths), list[Any]()
        streams = pa.BufferReader(decompressed(self._codec, [stored]))

        def add(count: int) -> None:
            rows = array_of(records[:count], None)
            self._union.with_added(rows.type, ranges_of([rows], ()), (0, 0))

        with contextlib.suppress(ValueError, OverflowError):  # a value that Python cannot hold
            for _ in packed.keys:
                records += deserialize(streams).to_pylist()
        try:
            if records:
                naming_the_record(add, len(records), records.__getitem__)
        except ValueError as error:
            return error
        return misfit.error(records[0] if records else None)


def _schema_of_inputs(scan: Scan) -> pa.Schema | None:
    """That of the first few together. None if only their values can tell whether they have one."""
    first, *others = (batch.arrow.schema for batch in empty_batches(scan, None))
    if all(schema == first for schema in others):
        return first
    try:
        return pa.schema(functools.reduce(lambda a, b: common_type(a, pa.struct(b), {}, ()), others, pa.struct(first)))
    except Misfit:
        return None
