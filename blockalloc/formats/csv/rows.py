"""The rows of one CSV file, and what is said when one is doubtful."""

import functools
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import Fault
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, notices_of
from blockalloc.formats.csv.quoted import LIKE_COMMENT, MERGED_ROWS, OTHER_WIDTH, STRAY_QUOTE, Dialect, Rows
from blockalloc.formats.text.base import TextLayout
from blockalloc.formats.text.encodings import charmap


class CsvLayout(TextLayout):
    splitter: Dialect
    separator = ","
    names: list[str] | None = None
    header_bytes = b""
    dicts = False
    doubts = 0  # the flaws that rows are checked for
    width = 0  # that a row should have

    def empty_starts(self) -> bytes:
        return self.splitter.empty_starts

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        characters = charmap(self.encoding)
        rows = Rows(self.splitter, batch.buffer, self.encoding, characters, self.errors, batch.path, batch.start)
        if self.doubts:
            rows.check(self.doubts, self.width, self._complainer(batch))
        if self.dicts:
            rows.use_names(self.names or [])
        return rows

    def count(self, batch: Batch[Any]) -> int:
        return self.splitter.count_rows(batch.buffer, self.doubts, self.width, self._complainer(batch))

    def has_records(self, buffer: memoryview) -> bool:
        return self.splitter.first_row(buffer) < len(buffer)

    def header(self) -> list[str] | None:
        return None if self.names is None else list(self.names)

    def sep(self) -> str:
        return self.separator

    def preamble(self) -> bytes:
        return self.header_bytes

    def _complainer(self, batch: Batch[Any]) -> functools.partial[None]:
        return functools.partial(_complain, notices_of(batch), batch.path, batch.start, self.width)


_OTHER_WIDTH = ". Set it aside with `on_error`. Leave out `dicts` to get rows of any width, as lists"


def _complain(notices: Notices, path: str, base: int, width: int, flaws: int, offset: int, fields: int) -> None:
    fault = functools.partial(Fault, path, base + offset)
    comments = ". If it is a comment, pass `comment`='#'"
    if flaws & MERGED_ROWS:
        raise fault(
            "has a quoted field that holds a newline and goes on after its closing quote, so several rows have "
            "probably run together",
            ". Pass `quote`=None if quotes are ordinary characters, `escape`='\\\\' if a backslash protects them, "
            "`comment` if one is in a comment, or `quote`='\"' to accept the row as it is",
        ).error()
    if flaws & OTHER_WIDTH:
        remedy = comments if flaws & LIKE_COMMENT else _OTHER_WIDTH
        raise fault(f"has {fields} field(s), but the header has {width}", remedy).error()
    if flaws & STRAY_QUOTE and "stray quote" not in notices:
        problem = "has text after a closing quote, and that field's quotes are dropped"
        remedy = "`quote=None` to keep them, "
        remedy += "`escape='\\\\'` if a backslash protects them, or `quote='\"'` to accept this"
        notices["stray quote"] = str(fault(problem, f". Pass {remedy}"))
    if flaws & LIKE_COMMENT and "comment" not in notices:
        notices["comment"] = str(fault("begins with # and does not fit the table, but is read as a row", comments))
