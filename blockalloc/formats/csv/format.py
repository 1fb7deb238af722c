"""CSV files: their options, and what comes before the rows."""

import contextlib
import re
import time
from collections import Counter
from types import EllipsisType

from blockalloc.core.errors import BlockallocError, FormatError, check_int
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch
from blockalloc.formats.csv.quoted import LIKE_COMMENT, MERGED_ROWS, OTHER_WIDTH, STRAY_QUOTE, Dialect
from blockalloc.formats.csv.rows import CsvLayout
from blockalloc.formats.csv.separator import COMMENT_MARKS, detect_separator, looks_like_header, unusual_separator
from blockalloc.formats.csv.sniffing import BLANKS, SAMPLE_BYTES, Parse, Quoting, Sample, detect_quoting, parse
from blockalloc.formats.text.base import TextFormat, delimiter_of
from blockalloc.formats.text.cursor import skip_records
from blockalloc.formats.text.encodings import Text, check_encoding
from blockalloc.io.buffer import ReadBuffer

_SEP_LINE = re.compile(rb'("?)sep=([\t -!#-~])\1\2*(?:\r\n?|\n|\Z)', re.IGNORECASE)  # as Excel writes it
_ENDS_WITH_BARE_CR = re.compile(rb"[^\r\n]*+\r++(?!\n)")  # of the first line, since later ones may hold a quoted LF
_WHOLE_LINE = rb"\n|\r."
_ROW = rb'(?:(?<![^,;|\t\r\n"])"[^"]*+"|(?<=[^,;|\t\r\n])"|[^"\r\n])*+[\r\n]++'  # by any of the separators
_DETECTION_SECONDS = 0.25  # for which a slow pipe's first rows wait for more, so that detection has some to go by
_MAX_COMMENT_BYTES = 64


class CsvFormat(TextFormat):
    looks_back = True  # text without quotes never tells whether it is inside a quoted field
    structured = True
    suffix = ".csv"
    fallible = True
    quoting: Quoting | None = None  # None: detected in each file
    comment: str | None = None
    dicts = False
    skipinitialspace = False
    _first_header: tuple[str, list[str]] | None = None  # with its file, in one scan

    def __init__(
        self,
        sep: str | None,
        header: bool,
        encoding: str | None,
        skip: int,
        errors: str,
        quote: str | EllipsisType | None,
        escape: str | EllipsisType | None,
        comment: str | None,
        dicts: bool,
        skipinitialspace: bool,
    ) -> None:
        mark = '"' if quote is ... else quote
        quoting = Quoting(mark, None if escape is ... or escape == mark else escape)
        _check_characters(sep=sep, quote=quoting.quote, escape=quoting.escape)
        if not isinstance(header, bool):
            raise TypeError(f"header must be True or False, not {header!r}; `skip` passes over lines above it")
        _check_comment(comment)
        for name, flag in (("dicts", dicts), ("skipinitialspace", skipinitialspace)):
            if not isinstance(flag, bool):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        if skipinitialspace and " " in quoting:
            raise ValueError("skipinitialspace=True passes over spaces, so neither quote nor escape can be one")
        if dicts and not header:
            raise ValueError("dicts=True takes its keys from the header, so it cannot be used with header=False")
        self.sep = sep
        self.header = header
        self.encoding = check_encoding(encoding)
        self.skip = check_int("skip", skip, 0)
        self.options = f"csv(sep={sep!r}, header={header}, encoding={self.encoding!r}, skip={self.skip})"
        self.set_errors(errors)
        if quote is not ... or escape is not ...:
            self.set_option("quoting", quoting)
        self.set_option("comment", comment)
        self.set_option("dicts", dicts)
        self.set_option("skipinitialspace", skipinitialspace)

    def expects_control_bytes(self) -> bool:
        return self.sep is not None and self.sep < " " and self.sep != "\t"

    def preview(self, buffer: ReadBuffer, text: Text) -> None:
        """Find the first file's header now, since workers compare each of the others with it."""
        if self.header and self._first_header is None:
            with contextlib.suppress(BlockallocError):  # its worker will meet it again, at its turn
                self.find_layout(buffer, text)

    def find_layout(self, buffer: ReadBuffer, text: Text) -> CsvLayout:
        path, head = buffer.source.name, _sample(buffer, text.start, _WHOLE_LINE)
        if text.converted and b"\xc2\x85" in head and not re.search(rb"[\r\n]", head):
            raise FormatError(f"{path} ends its lines with NEL, as EBCDIC does; convert it, or read it with lines()")
        newline = delimiter_of(b"\r" if _ENDS_WITH_BARE_CR.match(head) else b"\n")
        comment = self.comment.encode(text.encoding, "replace") if self.comment else None
        start = skip_records(buffer, newline, text.start, self.skip)
        declared = _SEP_LINE.match(_sample(buffer, start, _WHOLE_LINE, 512))
        if declared:
            start += declared.end()
        declared = declared or _SEP_LINE.match(head)
        start = _first_row(buffer, start, comment)

        found = self._detect(buffer, start, self.sep or (declared[2].decode() if declared else None), comment)
        dialect = Dialect(found.sep, *found.quoting, comment, BLANKS, self.skipinitialspace)
        layout = CsvLayout(start, dialect, newline, text.encoding, text.errors)
        layout.separator = found.sep
        layout.doubts = STRAY_QUOTE | MERGED_ROWS if self.quoting is None else 0
        if self.header:
            while (stop := skip_records(buffer, dialect, start, 1)) > start:
                if layout.has_records(buffer.view(start, stop)):
                    break
                start = stop  # what is blank depends on the separator, so _first_row could not tell
            layout.start = stop
            layout.header_bytes = bytes(buffer.view(start, layout.start)) if layout.start > start else b""
            header = Batch[list[str]](layout, memoryview(layout.header_bytes), path, start, buffer.notices)
            layout.names = next(iter(header), [])
            self._check_names(path, layout.names, buffer.notices)
        layout.dicts = self.dicts
        layout.width = len(layout.names or ()) if self.dicts else found.usual_width() or found.width
        layout.doubts |= OTHER_WIDTH * self.dicts | LIKE_COMMENT * (comment is None)
        return layout

    def _detect(self, buffer: ReadBuffer, start: int, sep: str | None, comment: bytes | None) -> Parse:
        if sep is not None and self.quoting is not None and buffer.source.live:
            return Parse(sep, self.quoting, [], 0)  # nothing is worth waiting for
        row = _ROW if self.quoting in (None, Quoting()) else rb"[^\r\n]*+[\r\n]++"
        least = rb"\A(?:(?: *+[\r\n])*+%s){%d}" % (row, 1 + self.header)
        data = _sample(buffer, start, least, patience=_DETECTION_SECONDS if sep is None else 0)
        sample = Sample(data, buffer.at_end and buffer.stop == start + len(data), comment, self.skipinitialspace)
        path = buffer.source.name

        def parse_by(sep: str) -> Parse:
            return detect_quoting(sample, sep) if self.quoting is None else parse(sample, sep, self.quoting)

        found = parse_by(sep) if sep else detect_separator(path, sample, self.header, parse_by, buffer.notices)
        if sep is None and (other := unusual_separator(found, self.header, parse_by)):
            buffer.notices.setdefault(
                "separator",
                f"{path} is read as one column, but seems to be a table that is separated by {other}. Pass `sep`, or "
                "split the records of lines() yourself if its columns are aligned",
            )
        if self.quoting is None and found.quoting.quote == '"' and b"'" in data and found.wrapped_share("'") == 1:
            buffer.notices.setdefault(
                "single quotes", f'{path} seems to put its fields in single quotes, which are kept; pass `quote`="\'"'
            )
        if self.quoting is None and not self.skipinitialspace and b' "' in data and found.splits_quotes:
            buffer.notices.setdefault(
                "space before quote",
                f"{path} has a space before an opening quote, which so protects nothing, and its field is split. Pass "
                "`skipinitialspace`=True to pass over such spaces, or `quote`='\"' to accept this",
            )
        if comment is None and (mark := _comment_among(found, self.header)):
            buffer.notices.setdefault(
                "comment", f"{path} has a line that looks like a comment, but is read as a row; pass `comment`={mark!r}"
            )
        return found

    def _check_names(self, path: str, names: list[str], notices: Notices) -> None:
        if self.dicts and (repeated := [name for name, count in Counter(names).items() if count > 1]):
            notices.setdefault(
                "repeated name",
                f"{path} has several columns named {repeated[0]!r}, and a dict keeps only the last; leave out `dicts`",
            )
        if names:
            first_path, first = self._first_header = self._first_header or (path, names)
            if sorted(first) != sorted(names) if self.dicts else first != names:
                remedy = "Use `dicts`=True or batch.header to find columns by name"
                remedy = "Each dict has only its own file's keys, so use row.get()" if self.dicts else remedy
                notices.setdefault(
                    "header",
                    f"the headers of {first_path} and {path} differ: {first!r:.200} and {names!r:.200}. {remedy}. "
                    "If a file has no header, its first row has been taken for one: read it with `header`=False",
                )


def _check_characters(**characters: object) -> None:
    for name, value in characters.items():
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be a str of one character, not {value!r}")
        if value is not None and (len(value) != 1 or not value.isascii() or value in "\r\n"):
            raise ValueError(f"{name} must be one ASCII character, and not a newline: {value!r}")
        if value is not None and list(characters.values()).count(value) > 1:
            raise ValueError(f"sep, quote and escape must differ, but two are {value!r}")


def _check_comment(comment: object) -> None:
    if not isinstance(comment, str | None):
        raise TypeError(f"comment must be a str such as '#', not {comment!r}")
    if comment is not None and (not 0 < len(comment.encode()) <= _MAX_COMMENT_BYTES or re.search("[\r\n]", comment)):
        raise ValueError(f"comment must be 1 to {_MAX_COMMENT_BYTES} bytes without a newline, not {comment!r}")


def _comment_among(found: Parse, has_header: bool) -> str | None:
    """The mark of a row that is a comment. A header may well begin with one, as NumPy's and VCF's do."""
    if len(found.rows) < 2:
        return None
    first, second, *rest = found.rows
    mark = next((mark for mark in COMMENT_MARKS if first[0].startswith(mark)), None)
    if mark is None:
        # Further down, one that is as wide as the table stands out in a column of numbers, or swallows rows.
        suspects = [row for row in found.rows[1:] if row[0].startswith("# ")]
        others = [row[:1] for row in found.rows[has_header:] if not row[0].startswith("#")]
        doubtful = any(looks_like_header(row[:1], others) or any("\n" in field for field in row) for row in suspects)
        return "#" if doubtful else None
    spaced = first[0].startswith(mark.strip() + " ") or first[0].startswith(mark * 2)
    misfit = len(first) != (found.usual_width() or len(second)) and (spaced or len(first) == 1)
    displaces = looks_like_header(second, rest) if has_header else looks_like_header(first, [second, *rest])
    displaces = displaces and (spaced or (has_header and not second[0].startswith(mark)))
    prose = spaced and any(x.startswith(" ") for x in first[1:]) and not any(x.startswith(" ") for x in second[1:])
    return mark.strip() if misfit or displaces or (prose and not any(map(str.isdigit, second))) else None


def _sample(buffer: ReadBuffer, start: int, least: bytes, size: int = SAMPLE_BYTES, patience: float = 0) -> bytes:
    """Read `size` bytes. Of a pipe, fewer will do once they match `least`, and `patience` seconds have passed."""
    deadline = time.monotonic() + patience
    while len(sample := buffer.peek(start, size)) < size and not buffer.at_end:
        if time.monotonic() >= deadline and re.search(least, sample):
            break
        buffer.source.wait()
    return sample


def _first_row(buffer: ReadBuffer, start: int, comment: bytes | None) -> int:
    """The offset of the first row from `start` on, past empty lines and comments."""
    lines = Dialect(",", None, None, comment)
    while head := _sample(buffer, start, rb"[\r\n]", 4096):
        if head.startswith((b"\r", b"\n")):
            start += len(head) - len(head.lstrip(b"\r\n"))
        elif comment and head.startswith(comment):
            start = skip_records(buffer, lines, start, 1)
        else:
            break
    return start
