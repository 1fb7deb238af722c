"""The format that `save` writes, given the path's name and what the records are."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, layout_of, notices_of
from blockalloc.formats.csv.format import CsvFormat
from blockalloc.formats.encoders import CsvEncoder, Heading, JsonLineEncoder, LineEncoder
from blockalloc.formats.json.format import JsonlFormat
from blockalloc.formats.pieces import Copier, Encoder, Whole, partition
from blockalloc.formats.text.lines import LinesFormat
from blockalloc.steps.base import Step
from blockalloc.steps.chain import ChainBatch, RecordChain

_KINDS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_KINDS |= dict.fromkeys((".bin", ".raw", ".dat"), "binary")  # lines too, but probably not meant as such
_UNWRITTEN = (
    *(".parquet", ".orc", ".avro", ".arrow", ".feather", ".npy", ".xlsx"),
    *(".zip", ".tar", ".tgz", ".7z", ".lz4", ".lzma", ".br", ".snappy"),
    *(".bgz", ".bgzf", ".gzip", ".bz", ".bzip", ".bzip2", ".zstandard", ".tbz", ".tbz2", ".txz", ".tzst"),
    *(".z", ".zz", ".zlib", ".deflate", ".lz", ".lzip", ".lzo", ".sz", ".brotli", ".rar"),
)


def format_for_name(path: str) -> str:
    if (suffix := os.path.splitext(path)[1].lower()) in _UNWRITTEN:
        raise ValueError(f"save() cannot write {suffix}; use .jsonl, .csv, .tsv or .txt, then .gz, .zst, .bz2 or .xz")
    return _KINDS.get(suffix, "lines")


class SavedFormat:
    def __init__(
        self,
        kind: str | None,
        source: Format,
        steps: tuple[Step, ...],
        own_records: bool,
        header: tuple[str, ...] | None,
        excel: bool,
    ) -> None:
        """With no `kind`, it is the source's. An empty `header` is none at all."""
        self._own_sep = kind is None
        own_kind = "csv" if isinstance(source, CsvFormat) else "jsonl" if isinstance(source, JsonlFormat) else "lines"
        self._kind = kind or own_kind
        self.is_csv = self._kind in ("csv", "tsv")
        if not self.is_csv and (header is not None or excel):
            raise ValueError("`header` and `excel` are for CSV; end the path with .csv or .tsv, or leave them out")
        unchanged = own_records and all(step.filters for step in steps)
        self._own_values = unchanged and own_kind == "jsonl"
        self._copies = unchanged and isinstance(source, LinesFormat)
        if self._copies and excel:
            raise ValueError("with excel=True, save() must see each field; read the input with csv(), not lines()")
        self._keeps_header = unchanged and isinstance(source, CsvFormat) and header != ()
        self.drops_header = isinstance(source, CsvFormat) and source.header and not unchanged and header is None
        self._reads_dicts = getattr(source, "dicts", False)
        self._header, self._excel = header, excel
        self._errors = "surrogateescape" if getattr(source, "errors", "") == "surrogateescape" else "strict"
        self._multiline = isinstance(source, LinesFormat) and bool(source.start or source.group)
        self._keeps_delimiter = isinstance(source, LinesFormat) and source.delimiter is not None

    def pieces(
        self, batch: Batch[Any], records: Iterable[Any], by: Callable[[Any], Any] | None, names: Any, limit: int
    ) -> list[Any]:
        """`records` are the batch's own, or what the user's function made of it."""
        read = batch.slice.source if isinstance(batch, ChainBatch) else batch
        layout: Any = layout_of(read)
        notices = notices_of(read)
        encoder: Encoder
        if self._copies:
            terminator = layout.newline.delimiter
            heading = tuple(self.heading_of_rows(batch)) if self.is_csv else None if terminator == b"\n" else terminator
            if not isinstance(batch, ChainBatch):
                if by is None and len(batch.buffer) <= limit and batch.buffer[-len(terminator) :] == terminator:
                    return [Whole(batch.buffer, batch.count(), heading)]
                records = batch = ChainBatch(RecordChain((), False, False).slice(0, batch, False))
            source = batch.slice.source
            encoder = Copier(batch.slice.loop, source.buffer, source.start, terminator, heading)
        elif self.is_csv:
            encoder = self.csv_encoder(self.heading_of_rows(batch))
            if self._header and not (self._keeps_header and batch.header):
                encoder.watch_width(notices)
        elif self._kind in ("jsonl", "json"):
            has_text = self._kind == "json" and not self._own_values
            encoder = JsonLineEncoder(notices, not self._own_values, self._line_encoder(layout) if has_text else None)
        else:
            encoder = self._line_encoder(layout, notices if self._kind == "binary" else None)
        return partition(records, encoder, by, names, limit)

    def _line_encoder(self, layout: Any, notices: Notices | None = None) -> LineEncoder:
        terminator = layout.newline.delimiter if self._keeps_delimiter else b"\n"
        return LineEncoder(terminator, self._errors, self._multiline, notices)

    def heading_of_rows(self, batch: Batch[Any]) -> Heading:
        sep = batch.sep if self._own_sep else "\t" if self._kind == "tsv" else ","
        own = batch.header if self._keeps_header else None
        if own and self._header and not self._reads_dicts:
            _check_renaming(own, self._header)
        return Heading(self._header or (tuple(own) if own else None), sep)

    def csv_encoder(self, heading: Heading) -> CsvEncoder:
        return CsvEncoder(heading, self._header, self._excel, self._errors)


def _check_renaming(own: list[str], given: tuple[str, ...]) -> None:
    """A header may rename the columns of rows. It cannot choose or move them."""
    if len(own) != len(given) or any(new != old and new in own for old, new in zip(own, given, strict=True)):
        raise FormatError(
            f"save() would put the columns {own!r:.200} under the header {list(given)!r:.200}, since rows are written "
            "as they are. To choose or reorder columns by name, read the CSV with dicts=True"
        )
