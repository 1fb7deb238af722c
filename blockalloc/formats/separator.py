"""Which character separates a CSV file's fields. Where the first rows leave doubt, the user is asked."""

import itertools
from collections import Counter
from typing import NamedTuple

from blockalloc.errors import FormatError
from blockalloc.formats.encodings import charmap
from blockalloc.formats.quoted import Dialect, Rows

SAMPLE_BYTES = 64 << 10

_CANDIDATES = ",;\t|"
_SAMPLE_ROWS = 200


class _Parse(NamedTuple):
    """The first rows, as one candidate would split them."""

    sep: str
    rows: list[list[str]]

    @property
    def width(self) -> int:
        return len(self.rows[0])

    @property
    def agreement(self) -> float:
        """The share of rows that are as wide as the first."""
        return sum(len(row) == self.width for row in self.rows) / len(self.rows)

    @property
    def stray_quotes(self) -> bool:
        return any('"' in field for field in self.rows[0])

    def usual_width(self) -> int:
        """The width of most of the later rows, which are past any title; 0 if there is no such width."""
        widths = Counter(len(row) for row in self.rows[(len(self.rows) + 1) // 2 :])
        return next((width for width, count in widths.most_common(1) if 2 * count > widths.total()), 0)


def detect_separator(path: str, sample: bytes, has_header: bool, complete: bool) -> str:
    """`sample` begins with the first row, and is `complete` if the file ends with it."""
    parses = [_parse(sep, sample, complete) for sep in _CANDIDATES if ord(sep) in sample]
    splitting = [parse for parse in parses if parse.width > 1]
    if not splitting:
        for parse in parses:
            if parse.usual_width() > 1 and (has_header or parse.sep != ","):
                raise _title_error(path, parse)
        return ","

    def merit(parse: _Parse) -> tuple[float, bool]:
        return parse.agreement, not parse.stray_quotes

    best, *others = sorted(splitting, key=merit, reverse=True)
    for other in others:
        plausible = other.agreement >= 0.5 and all(len(row) > 1 for row in other.rows)
        if merit(other) == merit(best) or (plausible and other.stray_quotes <= best.stray_quotes):
            raise FormatError(f"{path}: both {best.sep!r} and {other.sep!r} could separate its fields; pass `sep`")
    if has_header and _begins_with_title(best):
        raise _title_error(path, best)
    if best.agreement <= 0.5:
        for parse in parses:
            if parse is not best and parse.usual_width() > 1 and parse.usual_width() > best.usual_width():
                raise _title_error(path, parse)
    return best.sep


def _parse(sep: str, sample: bytes, complete: bool) -> _Parse:
    parsed = Rows(Dialect(ord(sep)), sample, "latin-1", charmap("latin-1"), "", 0)
    rows = list(itertools.islice(parsed, _SAMPLE_ROWS))
    cut_short = len(sample) == SAMPLE_BYTES or not (complete or sample.endswith((b"\r", b"\n")))
    if cut_short and 1 < len(rows) < _SAMPLE_ROWS:
        rows.pop()
    return _Parse(sep, rows)


def _begins_with_title(parse: _Parse) -> bool:
    first, *below = parse.rows
    usual = parse.usual_width()
    if usual > len(first) and any(row[-1] for row in below if len(row) == usual):  # not just a trailing separator
        return True
    # A spreadsheet pads a title, or an empty row, to the width of the table.
    padded = not any(first[1:]) or not any(first[-2:])
    return padded and any(row[0] and row[len(first) - 1] for row in below if len(row) >= len(first))


def _title_error(path: str, parse: _Parse) -> FormatError:
    first = parse.sep.join(parse.rows[0])[:60].encode("latin-1").decode(errors="replace")
    return FormatError(
        f"{path}: its first row, {first!r}, does not fit the rows below, which {parse.sep!r} separates. If lines "
        "stand above the header, pass their number as `skip`; to read the file as it is, pass `sep`"
    )
