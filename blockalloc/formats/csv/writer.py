"""Saving records as CSV: which header and separator each file gets."""

from collections.abc import Iterable
from typing import Any

from blockalloc.core.notices import Warner
from blockalloc.formats.batch import Batch, notices_of
from blockalloc.formats.csv.encoder import CsvEncoder, Heading, other_columns
from blockalloc.formats.csv.format import CsvFormat
from blockalloc.formats.writer import HeaderPolicy, SaveOptions, Writer, check_renaming

_NO_HEADER = (
    "save() writes these rows with no header, since a function may have changed the source's columns. Pass their names "
    "as `header`, or header=False for none, or read the source with dicts=True"
)


class CsvWriter(Writer):
    has_columns = True

    def __init__(self, options: SaveOptions) -> None:
        super().__init__(options)
        if self.copies and options.excel:
            raise ValueError("with excel=True, save() must see each field; read the input with csv(), not lines()")
        table = options.source if isinstance(options.source, CsvFormat) else None
        self._keeps_header = bool(table and options.unchanged and options.header != ())
        self._reads_dicts = bool(table and table.dicts)
        self.drops_header = bool(table and table.header and not options.unchanged and options.header is None)

    def encoder(self, batch: Batch[Any]) -> CsvEncoder:
        encoder = self.encoder_for(self.heading_of_rows(batch))
        if self.options.header and not (self._keeps_header and batch.header):
            encoder.watch_width(notices_of(batch))
        return encoder

    def encoder_for(self, heading: Heading) -> CsvEncoder:
        return CsvEncoder(heading, self.options.header, self.options.excel, self.errors)

    def heading_of_rows(self, batch: Batch[Any]) -> Heading:
        suffix, given = self.options.suffix, self.options.header
        own = batch.header if self._keeps_header else None
        if own and given and not self._reads_dicts:
            check_renaming(own, given)
        sep = batch.sep if suffix is None else "\t" if suffix == ".tsv" else ","
        return Heading(given or (tuple(own) if own else None), sep)

    def heading_of_copies(self, batch: Batch[Any]) -> Any:
        return tuple(self.heading_of_rows(batch))

    def header_policy(self) -> HeaderPolicy:
        return _CsvHeaderPolicy(self)


class _CsvHeaderPolicy(HeaderPolicy):
    def __init__(self, writer: CsvWriter) -> None:
        super().__init__()
        self._writer = writer
        self._orders: dict[frozenset[str], Any] = {}  # so that files with the same columns have the same header
        self._warner = Warner()

    def first(self, heading: Any) -> Any:
        names, _, by_name = heading
        if names is None and self._writer.drops_header:
            self._warner.warn({"header": _NO_HEADER})
        return self._orders.setdefault(frozenset(names), heading) if by_name else heading

    def top(self, heading: Any) -> bytes:
        return self._writer.encoder_for(Heading(*heading)).top()

    def recode(self, data: bytes, written: Any, wanted: Any) -> bytes:
        written, wanted = Heading(*written), Heading(*wanted)
        by_name = written.by_name and set(written.names or ()) == set(wanted.names or ())
        if written.names != wanted.names and not by_name:
            raise other_columns(wanted.names, written.names, written.by_name)
        return self._writer.encoder_for(wanted).recode(data, written)

    def of_nothing(self, empty_batches: Iterable[Batch[Any]]) -> Any:
        for batch in empty_batches:
            if (heading := self._writer.heading_of_rows(batch)).names:
                break
        return tuple(heading)
