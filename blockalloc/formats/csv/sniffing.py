"""How a CSV file's fields are quoted, judged by its first rows."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from blockalloc.formats.csv.quoted import MERGED_ROWS, STRAY_QUOTE, Dialect, Rows
from blockalloc.formats.text.encodings import charmap

SAMPLE_BYTES = 64 << 10
BLANKS = b" \t"

_SAMPLE_ROWS = 200
_RARE_SEPARATORS = "\t|\x01\x1f"  # text seldom holds these, so their writers often quote nothing


class Quoting(NamedTuple):
    quote: str | None = '"'
    escape: str | None = None


class Sample(NamedTuple):
    data: bytes  # from the first row on
    complete: bool  # the file ends with it
    comment: bytes | None
    skips_spaces: bool


class Parse(NamedTuple):
    """The first rows as one dialect would split them, each byte as one character."""

    sep: str
    quoting: Quoting
    rows: list[list[str]]
    flaws: int

    @property
    def width(self) -> int:
        return len(self.rows[0]) if self.rows else 0

    @property
    def agreement(self) -> float:
        """The share of rows that are as wide as the first."""
        return sum(len(row) == self.width for row in self.rows) / max(1, len(self.rows))

    @property
    def stray_quotes(self) -> bool:
        return any('"' in field for field in self.rows[0])

    @property
    def splits_quotes(self) -> bool:
        """Whether a quote follows a space, and so did not protect the separator after it."""
        fields = itertools.chain.from_iterable(self.rows)
        return any(field[:1] == " " and field.lstrip(" ")[:1] == '"' and field.count('"') % 2 for field in fields)

    def usual_width(self) -> int:
        """The width of most of the later rows, which are past any title; 0 if there is no such width."""
        widths = Counter(len(row) for row in self.rows[(len(self.rows) + 1) // 2 :])
        return next((width for width, count in widths.most_common(1) if 2 * count > widths.total()), 0)

    def wrapped_share(self, quote: str) -> float:
        """The greatest share of any column's values that begin and end with `quote`."""
        shares = [0.0]
        for column in itertools.zip_longest(*self.rows[1:]):
            values = list(filter(None, column))
            if (wrapped := sum(len(value) > 1 and value[0] == quote == value[-1] for value in values)) > 1:
                shares.append(wrapped / len(values))
        return max(shares)


def parse(sample: Sample, sep: str, quoting: Quoting, most_rows: int | None = _SAMPLE_ROWS) -> Parse:
    dialect, flaws = Dialect(sep, *quoting, sample.comment, BLANKS, sample.skips_spaces), []
    parsed = Rows(dialect, sample.data, "latin-1", charmap("latin-1"), "strict", "", 0)
    parsed.check(STRAY_QUOTE | MERGED_ROWS, 0, lambda found, *_: flaws.append(found))
    rows = list(itertools.islice(parsed, most_rows))
    if len(rows) != most_rows:
        unclosed = dialect.open_quote(sample.data) >= 0
        if sample.complete:
            flaws.append(MERGED_ROWS * unclosed)
        elif len(rows) > 1 and (unclosed or not sample.data.endswith((b"\r", b"\n"))):
            rows.pop()  # the sample cut it short
    return Parse(sep, quoting, rows, sum({flaw & found for found in flaws for flaw in (STRAY_QUOTE, MERGED_ROWS)}))


def detect_quoting(sample: Sample, sep: str) -> Parse:
    """The standard quoting, unless it has flaws that another explains away."""
    standard = parse(sample, sep, Quoting())
    if escaped := _with_backslashes(sample, standard):
        return escaped
    if sep in _RARE_SEPARATORS and (standard.flaws & MERGED_ROWS or _holds(standard, "\n")):
        bare = parse(sample, sep, Quoting(None), most_rows=None)
        if bare.agreement == 1 and bare.width > 1 and bare.wrapped_share('"') <= 0.5:
            return bare
    if b"'" in sample.data and _opens_a_field("'", sep, sample.data):
        single = parse(sample, sep, Quoting("'"))
        single = _with_backslashes(sample, single) or single
        if (_holds(single, sep) or _holds(single, "\n")) and not single.flaws and single.agreement == 1:
            also_standard = _opens_a_field('"', sep, sample.data) and standard.agreement == 1 and not standard.flaws
            return standard if also_standard or single.rows == standard.rows else single
    return standard


def _with_backslashes(sample: Sample, without: Parse) -> Parse | None:
    """The same dialect with an escape, if that mends something and changes nothing else."""
    if b"\\" not in sample.data or not (without.flaws or without.agreement < 1):
        return None
    sep, quote = re.escape(without.sep).encode(), (without.quoting.quote or "").encode()
    if re.search(rb"(?<!\\)(?:\\\\)*+\\[^\\%s%s\r\n]" % (quote, sep), sample.data):
        return None
    quoted = rb"(?<![^%s\r\n])%s(?:[^%s\\]|\\.|%s%s)*+" % (sep, *[quote] * 4)
    if b"\\" + quote in re.sub(quoted, b"", sample.data, flags=re.DOTALL):
        return None  # outside quotes, as in JSON
    escaped = parse(sample, without.sep, without.quoting._replace(escape="\\"))
    mends = escaped.agreement >= min(without.agreement, 0.9) if without.flaws else escaped.agreement == 1
    return escaped if mends and not escaped.flaws else None


def _holds(found: Parse, text: str) -> bool:
    return any(text in field for row in found.rows for field in row)


def _opens_a_field(quote: str, sep: str, data: bytes) -> bool:
    return data.startswith(quote.encode()) or any(f"{before}{quote}".encode() in data for before in (sep, "\n", "\r"))
