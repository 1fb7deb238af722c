"""How rows and dicts become lines of CSV."""

import csv
import datetime
import decimal
import enum
import numbers
import os
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.csv.quoted import Dialect, Rows
from blockalloc.formats.pieces import Encoder, terminated
from blockalloc.formats.writer import BYTE_ORDER_MARK, fields_of, from_numpy, utf8

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_NUMBER = re.compile(r"[-+](?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_MISREAD = re.compile(r"[,;|\t\x01]|\A +\Z")  # in a file of one column: as a separator, or as a blank line
_PLAIN_FIELDS = frozenset([str, int, float, bool, type(None)])
_PRINTABLE_FIELDS = (str, numbers.Number, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)


class Heading(NamedTuple):
    """What a CSV piece was encoded for. It travels, and is stored in checkpoints, as a plain tuple."""

    names: tuple[str, ...] | None
    sep: str
    by_name: bool = False  # its rows were dicts, so its columns may be put in another order


class CsvEncoder(Encoder):
    def __init__(self, of_rows: Heading, header: tuple[str, ...] | None, excel: bool, errors: str) -> None:
        """`header` is the user's, and empty for none at all. Without names from the user, dicts go by their keys."""
        self._of_rows, self._given, self._prints_names = of_rows, bool(header), header != ()
        self._excel, self._errors = excel, errors
        self._headings: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._lines: list[str] = []
        self._notices: Notices | None = None
        self._ending = "\r\n" if excel else "\n"
        # Before Python 3.13, csv quotes a field with CR or LF only if the line terminator has it.
        self._write_row = csv.writer(self, delimiter=of_rows.sep, lineterminator="\r\n").writerow
        self._write_quoted = csv.writer(
            self, delimiter=of_rows.sep, lineterminator="\r\n", quoting=csv.QUOTE_ALL
        ).writerow

    def watch_width(self, notices: Notices) -> None:
        """Tell of rows that do not fit the user's header."""
        self._notices = notices

    def write(self, line: str) -> None:
        self._lines.append(line)

    def begin(self, record: Any) -> tuple[Any, ...]:
        if self._given or not isinstance(record := _as_dict(record), Mapping):
            return tuple(self._of_rows)
        if (names := tuple(record)) not in self._headings:
            if not all(isinstance(name, str) for name in names):
                raise TypeError(f"save() takes the CSV header from the keys {names!r:.200}, so each must be a str")
            self._headings[names] = tuple(map(str.__str__, names)), self._of_rows.sep, True
        return self._headings[names]

    def encode(self, record: Any, heading: tuple[Any, ...]) -> bytes:
        if type(record) is not list or heading[2]:
            if isinstance(record, bytes | bytearray):
                if self._excel:
                    raise TypeError("with excel=True, save() must see each field; give it rows or dicts, not bytes")
                return terminated(record)
            record = self._fields(record, heading[0] or (), heading[2])
        if not _PLAIN_FIELDS.issuperset(map(type, record)):
            record = list(map(_csv_field, record))
        if not record:
            raise FormatError("save() cannot write a row with no fields, which reading would leave out; filter it out")
        if self._notices is not None and len(record) != len(heading[0]):
            self._notices["width"] = (
                f"save() wrote a row of {len(record)} fields under a header of {len(heading[0])}. Mend `header`, or "
                "pick the fields with each()"
            )
        return self._line(list(map(_kept_as_text, record)) if self._excel else record)

    def top(self) -> bytes:
        """What a file begins with."""
        names = self._of_rows.names if self._prints_names else None
        return BYTE_ORDER_MARK * self._excel + (self.encode(list(names), (None, "", False)) if names else b"")

    def recode(self, data: bytes, written: Heading) -> bytes:
        """Rows that were encoded for `written`, with this encoder's separator and order of columns."""
        rows: Iterable[Any] = Rows(Dialect(written.sep, '"', None, None), data, "utf-8", None, self._errors, "", 0)
        if written.names and self._of_rows.names and written.names != self._of_rows.names:
            order = list(map(written.names.index, self._of_rows.names))
            rows = ([row[index] for index in order] for row in rows)
        return b"".join(map(self._line, rows))

    def _line(self, fields: Sequence[Any]) -> bytes:
        first = fields[0]
        misleads = type(first) is str and (first[:1] == "\ufeff" or (len(fields) == 1 and _MISREAD.search(first)))
        (self._write_quoted if misleads else self._write_row)(fields)
        return utf8(self._lines.pop()[:-2] + self._ending, self._errors)

    def _fields(self, record: Any, names: tuple[str, ...], by_name: bool) -> Any:
        if type(record) is not dict and not isinstance(record := _as_dict(record), Mapping):
            if isinstance(row := from_numpy(record), list | tuple) and not by_name:
                return row
            among = " among dicts" if by_name else ""
            raise TypeError(f"save() cannot write {type(record).__name__} as a CSV row{among}; give it lists or dicts")
        if tuple(record) == names:
            return list(record.values())
        if not (self._given or by_name):
            raise TypeError("save() cannot write a dict among lists without knowing its columns; pass `header`")
        if not record.keys() <= set(names) or (by_name and len(record) < len(names)):
            raise other_columns(names, tuple(record), True)
        return [record.get(name) for name in names]


def other_columns(header: tuple[str, ...] | None, found: tuple[str, ...] | None, of_dicts: bool) -> FormatError:
    return FormatError(
        f"save() cannot write the columns {found and list(found)!r:.200} under the header "
        f"{header and list(header)!r:.200}. {'Pass' if of_dicts else 'Read the CSV with dicts=True and pass'} every "
        "column as `header`, and a dict's missing ones are left empty. To drop or rename columns, do that with each()"
    )


def _as_dict(record: Any) -> Any:
    """The fields of a dataclass or a Struct, after its tag. Any other record is left as it is."""
    kind: Any = type(record)
    if (fields := fields_of(kind)) is None or isinstance(record, Mapping | list | tuple):
        return record
    config = getattr(kind, "__struct_config__", None)
    tag = {config.tag_field: config.tag} if config and config.tag_field else {}
    return tag | {key: getattr(record, name) for name, key in fields.items()}


def _csv_field(value: Any) -> Any:
    if type(value).__module__ == "numpy" and value.ndim == 0 and value.dtype.kind in "biufcmMU":
        return str(value)
    if value is None or isinstance(value, (*_PRINTABLE_FIELDS, uuid.UUID, os.PathLike)):
        return value
    if (type(value).__module__, type(value).__name__) == ("msgspec", "UnsetType"):
        return None
    if isinstance(value, enum.Enum):
        return _csv_field(value.value)
    raise TypeError(f"save() cannot write {type(value).__name__} as a CSV field; make it a str, or save as .jsonl")


def _kept_as_text(field: Any) -> Any:
    if isinstance(field, str):
        return "'" + field if _FORMULA.match(field) and not _NUMBER.fullmatch(field) else field
    return field if field is None or isinstance(field, numbers.Number) else _kept_as_text(str(field))
