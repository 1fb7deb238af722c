"""Which character separates a CSV file's fields. Where the first rows leave doubt, the user is asked."""

import re
from collections.abc import Callable

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.csv.sniffing import Parse, Sample

COMMENT_MARKS = ("#", "//", "% ", "-- ")

_CANDIDATES = ",;\t|\x01\x1f"
# A suffix's own separator, then those that spreadsheets also write under that name.
_BY_SUFFIX = {".csv": ",;\t", ".tsv": "\t", ".tab": "\t"}
_SUFFIX = re.compile(r".*(\.csv|\.tsv|\.tab)(?:\.\w+)?(?:\?[^/]*)?")  # then perhaps a codec's, and a URL's query
_UNUSUAL = "^~#\x02\x1c\x1d\x1e"
_UNUSUAL_IN_NAMES = ":!$%&*+=@/\\"  # values often hold these, but a header with as many is telling
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
_NUMBER_WITH_COMMA = re.compile(r" ?[-+]?(?:\d+(?:[. ]\d{3})*,\d+(?:[eE][-+]?\d+)?|\d{1,3}(?:,\d{3})+\.?\d*) ?%?")


def detect_separator(
    path: str, sample: Sample, has_header: bool, parse_by: Callable[[str], Parse], notices: Notices
) -> Parse:
    parses = [parse for sep in _CANDIDATES if ord(sep) in sample.data and (parse := parse_by(sep)).rows]
    usual = _BY_SUFFIX[suffix[1]] if (suffix := _SUFFIX.fullmatch(path.lower())) else ""
    named = usual and (next((parse for parse in parses if parse.sep == usual[0]), None) or parse_by(usual[0]))
    if not named or not _fits(named, parses):
        return _best(path, sample, has_header, parses) or parse_by(",")

    if has_header and named.width == 1:  # a header that splits as its rows do is seldom one name
        usual += "".join(parse.sep for parse in parses if parse.agreement == 1)
    found = _best(path, sample, has_header, [parse for parse in parses if parse.sep in usual]) or named
    if found is named and named.sep == "\t" and named.width > 1:
        return found
    for other in [named, *parses]:
        as_good = other.agreement == 1 and other.width >= found.width if found.width > 1 else other.usual_width() > 1
        if other is not found and (other is named or as_good):
            notices.setdefault(
                "separator",
                f"{path} is read as separated by {found.sep!r}, but {other.sep!r} fits its rows too; pass `sep`",
            )
    return found


def _fits(named: Parse, parses: list[Parse]) -> bool:
    """Whether the suffix's separator is to be trusted. One column says nothing for .csv, which names any table."""
    if named.agreement < 1 or (named.width == 1 and named.sep == ","):
        return False
    for other in parses:
        if other.width > 1 and other.agreement == 1 and other.sep != named.sep:
            if (other.flaws, other.stray_quotes) < (named.flaws, named.stray_quotes):
                return False
            if other.sep in ";\t" and any(_NUMBER_WITH_COMMA.fullmatch(field) for row in other.rows for field in row):
                return False
    return True


def _best(path: str, sample: Sample, has_header: bool, parses: list[Parse]) -> Parse | None:
    """The parse whose separator fits best, or None for a file of one column."""
    splitting = [parse for parse in parses if parse.width > 1]
    if not splitting:
        for parse in parses:
            if has_header and re.match(rb'"[^"]+"[\r\n]+"', sample.data) and has_row_names(parse):
                return parse
            if parse.usual_width() > 1 and (has_header or parse.sep != ","):
                raise _title_error(path, parse)
        return None

    best = _choose(path, splitting)
    if has_header and has_row_names(best):
        return best
    if has_header and _begins_with_title(best):
        raise _title_error(path, best)
    if best.agreement <= 0.5:
        for parse in parses:
            if parse is not best and parse.usual_width() > 1 and parse.usual_width() > best.usual_width():
                raise _title_error(path, parse)
    return best


def has_row_names(parse: Parse) -> bool:
    """Whether each row has a name in front that the header lacks, as R writes them.

    A title above a header looks the same, but a header has no number where the rows below it have one.
    """
    header, *rows = parse.rows
    if not rows or any(len(row) != len(header) + 1 for row in rows) or len({row[0] for row in rows}) < len(rows):
        return False
    if header[0].startswith(COMMENT_MARKS) or any(not name or name != name.strip() for name in header):
        return False
    numbered = len(rows) > 1 and len({re.sub(r"\d+", "0", row[0]) for row in rows}) == 1
    numeric = numbered or any(map(_NUMBER.fullmatch, rows[0]))
    years = len(rows[0]) > 2 and all(re.fullmatch(r"(19|20)\d\d", name) for name in rows[0][1:])
    return numeric and not years and not looks_like_header(rows[0], rows[1:])


def looks_like_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether `row` has a word above a column of numbers."""
    for index, name in enumerate(row):
        values = [other[index] for other in below if len(other) > index and other[index] not in ("", "NA")]
        if values and name not in ("", "NA") and not _NUMBER.fullmatch(name) and all(map(_NUMBER.fullmatch, values)):
            return True
    return False


def unusual_separator(parse: Parse, has_header: bool, parse_by: Callable[[str], Parse]) -> str | None:
    """What seems to separate the fields of a file that has been read as one column, if anything does."""
    if parse.width > 1 or len(parse.rows) < 2:
        return None
    lines = list(map(parse.sep.join, parse.rows))
    for mark in _UNUSUAL + _UNUSUAL_IN_NAMES * has_header:
        if mark in lines[0][1:] and (other := parse_by(mark)).width > 1 and other.agreement > 0.5:
            return repr(mark)
    words = [line.split() for line in lines]
    same_count = len(set(map(len, words))) == 1
    if same_count and len(words[0]) > 1:
        numeric = any(all(map(_NUMBER.fullmatch, column)) for column in zip(*words[has_header:], strict=True))
        if numeric and (has_header or all(_NUMBER.fullmatch(word) for line in words for word in line)):
            return "spaces"
    if 2 * sum("  " in line.strip() for line in lines) > len(lines) and (has_header or len(lines) > 2):
        widths = {len(re.split(r" {2,}", line.strip())) for line in lines}
        if (len(widths) == 1 or same_count) and len(words[0]) > 1:
            return "spaces"
    return None


def _choose(path: str, splitting: list[Parse]) -> Parse:
    def merit(parse: Parse) -> tuple[float, bool]:
        return parse.agreement, not parse.stray_quotes

    best, *others = sorted(splitting, key=merit, reverse=True)
    rivals = [
        other
        for other in others
        if merit(other) == merit(best)
        or (other.agreement >= 0.5 and min(map(len, other.rows)) > 1 and other.stray_quotes <= best.stray_quotes)
    ]
    if not rivals:
        return best
    doubted = [best, *rivals]
    if len({parse.width for parse in doubted}) == len(doubted) or len(doubted) > 2:
        widest, second = sorted(doubted, key=lambda parse: parse.width, reverse=True)[:2]
        tabbed = next((parse for parse in doubted if parse.sep == "\t" and parse.agreement == 1), None)
        if tabbed and tabbed.width < widest.width:
            return tabbed  # text seldom has a tab in every row, but often a list
        if widest.sep == "," and second.agreement == 1 and widest.width > second.width and _commas_are_decimal(second):
            return second
        if widest.agreement == 1 and widest.width > second.width:
            return widest
    raise FormatError(f"{path}: both {best.sep!r} and {rivals[0].sep!r} could separate its fields; pass `sep`")


def _commas_are_decimal(parse: Parse) -> bool:
    return all(_NUMBER_WITH_COMMA.fullmatch(field) for row in parse.rows for field in row if "," in field)


def _begins_with_title(parse: Parse) -> bool:
    first, *below = parse.rows
    usual = parse.usual_width()
    if usual > len(first) and any(row[-1] for row in below if len(row) == usual):  # not just a trailing separator
        return True
    # A spreadsheet pads a title, or an empty row, to the width of the table.
    padded = not any(first[1:]) or not any(first[-2:])
    return padded and any(row[0] and row[len(first) - 1] for row in below if len(row) >= len(first))


def _title_error(path: str, parse: Parse) -> FormatError:
    first = parse.sep.join(parse.rows[0])[:60].encode("latin-1").decode(errors="replace")
    mark = next((mark.strip() for mark in COMMENT_MARKS if first.startswith(mark)), None)
    hint = f"If such lines are comments, pass `comment`={mark!r}. " if mark else ""
    if parse.splits_quotes:
        hint += "If spaces stand before opening quotes, pass `skipinitialspace`=True. "
    return FormatError(
        f"{path}: its first row, {first!r}, does not fit the rows below, which {parse.sep!r} separates. {hint}If "
        "lines stand above the header, pass their number as `skip`; to read the file as it is, pass `sep`"
    )
