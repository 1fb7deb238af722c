"""Saving records as lines."""

from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, notices_of
from blockalloc.formats.pieces import Encoder, terminated
from blockalloc.formats.text.lines import LinesFormat
from blockalloc.formats.writer import NO_RETURN, Writer, terminator_of, utf8

_BINARY_SUFFIXES = (".bin", ".raw", ".dat")  # these get lines too, but are probably not meant to
_BINARY = "save() put a newline after each record, as it does for lines. For bytes just as they are, use write()"


class LinesWriter(Writer):
    def encoder(self, batch: Batch[Any]) -> Encoder:
        source, terminator, multiline = self.options.source, b"\n", False
        if isinstance(source, LinesFormat):
            terminator = terminator if source.delimiter is None else terminator_of(batch)
            multiline = bool(source.start or source.group)
        notices = notices_of(batch) if self.options.suffix in _BINARY_SUFFIXES else None
        return LineEncoder(terminator, self.errors, multiline, notices)


class LineEncoder(Encoder):
    def __init__(self, terminator: bytes, errors: str, multiline: bool, notices: Notices | None) -> None:
        """`notices` is given if the file's name says that it is binary."""
        self._notices = notices
        self._terminator, self._errors, self._multiline = terminator, errors, multiline

    def encode(self, record: Any, heading: Any) -> bytes:
        terminator = self._terminator
        if isinstance(record, bytes | bytearray):
            if self._notices is not None and not record.endswith(terminator):
                self._notices["binary"] = _BINARY
            return terminated(record, terminator)
        if record is None:
            raise TypeError("save() cannot write None as a line. " + NO_RETURN)
        if not isinstance(record, str):
            raise TypeError(
                f"save() cannot write {type(record).__name__} as a line; make it a str or bytes, end the path with "
                ".jsonl, .csv or .parquet, or use write() for binary data"
            )
        data = terminated(utf8(record, self._errors), terminator)
        if not self._multiline and data.find(terminator) < len(data) - len(terminator):
            raise FormatError(
                f"save() cannot write {record!r:.80} as one line, since it would be read as several; save as .jsonl, "
                "or pass it as bytes, which are copied as they are"
            )
        return data
