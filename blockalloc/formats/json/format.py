"""JSON Lines, with the values that json.loads gives. msgspec is exact or raises, so json gets only what it refuses."""

import copy
import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from blockalloc.core.errors import Fault, FormatError, shown
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, layout_of, lines_at, notices_of, set_first_line
from blockalloc.formats.json.values import NESTING_LIMIT, JsonLines, Values, count_values, is_utf8, nests_too_deeply
from blockalloc.formats.text.base import TextFormat, TextLayout, delimiter_of
from blockalloc.formats.text.cursor import RECORD_LIMIT, TextCursor, detect_newline
from blockalloc.formats.text.encodings import Text, check_encoding
from blockalloc.io.archivesigns import glob_remedy
from blockalloc.io.buffer import ReadBuffer

if TYPE_CHECKING:
    from blockalloc.formats.pieces import LineFinder

_SAMPLE_BYTES = 16 << 10
_NOT_BLANK = re.compile(rb"\S")
_OPEN_FIRST_LINE = re.compile(rb"\s*+(?:[\[{]|[\[{][^\r\n]*[\[{,}])[ \t]*[\r\n]")
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[[ \t]*\{")
_CONVERT = "read it with ba.json()"


class MisfitError(ValueError):
    """A line is JSON, but does not have the shape. The arguments are the problem and the remedy."""


class Shape:
    """What `columns` or `type` makes of a line."""

    option: str  # as a checkpoint knows it

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "decode"}

    @functools.cached_property
    def decode(self) -> Callable[[bytes | str], Any]:
        """msgspec's parser, which is right or raises."""
        raise NotImplementedError

    def fit(self, text: str, refusal: Exception) -> Any:
        """The record of a line that `decode` refused."""
        raise NotImplementedError


@functools.cache
def fast_parser() -> tuple[Callable[[bytes | str], Any], type[Exception]]:
    import msgspec

    return msgspec.json.Decoder().decode, msgspec.DecodeError


@functools.cache
def _fast_checker() -> Callable[[bytes], Any]:
    """It builds no value, so it checks neither the UTF-8 nor the length of an integer."""
    import msgspec

    return msgspec.json.Decoder(msgspec.Raw).decode


def parse_irregular(line: bytes) -> Any:
    """The value of a good line of UTF-8 that the fast parser refuses."""
    return json.loads(line.decode("utf-8", "surrogatepass").removeprefix("\ufeff"))


class JsonlLayout(TextLayout):
    splitter: JsonLines
    encoding: str
    shape: Shape | None = None  # the format lends it, and it is never pickled: it may hold the user's class
    too_long = "if it is a run of NULs, remove them with `tr -d '\\0'`. If not, " + _CONVERT

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "shape"}

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        values = Values(self.splitter, batch.buffer, None, None, "strict", batch.path, batch.start)
        (fast, malformed), exact = fast_parser(), functools.partial(self._parse_exactly, batch.path)
        if self.shape:
            fast = self.shape.decode
        if self.encoding != "utf-8" or (self.shape and not is_utf8(batch.buffer)):  # msgspec checks only what it keeps
            values.use_parsers(lambda line: fast(self._decode(line)), None, exact)
        else:
            values.use_parsers(fast, malformed if self.errors == "surrogatepass" else None, exact)
        return values

    def count(self, batch: Batch[Any]) -> int:
        return count_values(self.splitter, batch.buffer)

    def line_finder(self) -> "LineFinder | None":
        from blockalloc.formats.pieces import LineFinder

        is_plain = (self.encoding, self.errors, self.newline.delimiter) == ("utf-8", "surrogatepass", b"\n")
        return LineFinder(is_json=True) if is_plain and not self.shape else None

    def unparsed(self, batch: Batch[Any], checks: bool) -> Iterator[Any]:
        if self.line_finder() is None or (checks and not is_utf8(batch.buffer)):
            return iter(batch)
        values = Values(self.splitter, batch.buffer, None, None, "strict", batch.path, batch.start)
        if checks:
            values.use_parsers(*fast_parser(), functools.partial(self._parse_exactly, batch.path))
            values.only_check(_fast_checker(), sys.get_int_max_str_digits() or sys.maxsize)
        else:
            values.use_parsers(len, None, functools.partial(self._parse_exactly, batch.path))
        return values

    def terminator(self) -> bytes:
        return b"\n"

    def empty_starts(self) -> bytes:
        return b" \t\n\v\f\r"

    def has_records(self, buffer: memoryview) -> bool:
        return _NOT_BLANK.search(buffer) is not None

    def _decode(self, line: bytes) -> str:
        return line.decode(self.encoding, self.errors).removeprefix("\ufeff")

    def _parse_exactly(self, path: str, line: bytes, offset: int, terse: bool, refusal: Exception | None) -> Any:
        if refusal is None or nests_too_deeply(line):
            problem = f"nests more than {NESTING_LIMIT} deep, which is the limit"
            raise Fault(path, offset, problem, f": {shown(line)}").error()
        try:
            return self.shape.fit(self._decode(line), refusal) if self.shape else json.loads(self._decode(line))
        except RecursionError:
            problem = "nests too deeply for Python's recursion limit"
            raise Fault(path, offset, problem, f": {shown(line)}").error() from None
        except ValueError as error:
            if terse:
                raise
            problem, remedy = _explain(line, self.encoding, error)
            remedy += f", or set it aside with `on_error`{glob_remedy(path, 'json')}"
            raise Fault(path, offset, problem, remedy).error() from error


class JsonlFormat(TextFormat):
    options = "jsonl()"
    suffix = ".jsonl"
    encoding = None
    structured = True
    fallible = True

    def __init__(self, encoding: str | None, errors: str, shape: Shape | None = None) -> None:
        self.shape = shape
        if shape:
            self.options = f"jsonl({shape.option})"
        self.set_option("encoding", check_encoding(encoding))
        self.set_errors(errors)

    def find_layout(self, buffer: ReadBuffer, text: Text) -> JsonlLayout:
        newline = delimiter_of(detect_newline(buffer, text.start))
        sample = buffer.peek(text.start, _SAMPLE_BYTES)
        if _OPEN_FIRST_LINE.match(sample):
            _refuse_one_document(buffer, text.start)
        if _ARRAY_OF_OBJECTS.match(sample):
            _check_only_line(buffer, text.start + len(sample) - len(sample.lstrip()), newline.delimiter)
        errors = "surrogatepass" if text.errors == "strict" else text.errors  # as json.loads decodes bytes
        return JsonlLayout(text.start, JsonLines(newline), newline, text.encoding, errors)

    def cursor(self, buffer: ReadBuffer, layout: TextLayout | None, part: int) -> TextCursor:
        layout = layout or self.find_layout(buffer, self._open_text(buffer, whole=True))
        return super().cursor(buffer, self._shaped(layout) if self.shape else layout, part)

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        batch = super().unpack(description, data, notices)
        if self.shape is None:
            return batch
        own: Batch[Any] = Batch(
            self._shaped(layout_of(batch)), batch.buffer, batch.path, batch.start, notices_of(batch)
        )
        if line := lines_at(batch, [batch.start])[0]:
            set_first_line(own, line)
        return own

    def functions(self) -> dict[str, Any]:
        kind = getattr(self.shape, "kind", None)
        return {} if kind is None else {"type": kind.value}

    def _shaped(self, layout: Any) -> JsonlLayout:
        shaped: JsonlLayout = copy.copy(layout)  # scans of other shapes may have the same one
        shaped.shape = self.shape
        return shaped


def _explain(line: bytes, encoding: str, error: ValueError) -> tuple[str, str]:
    """What is wrong with a line, and the rest of the message."""
    if isinstance(error, MisfitError):
        return error.args[0], f": {shown(line)}. {error.args[1]}"
    if nuls := line.count(0):
        text = line.strip(b"\0")
        what = f"holds {nuls} NUL byte(s) with the text {shown(text)}" if text else f"is a run of {nuls} NUL byte(s)"
        cause = "a crash, or text in UTF-16," if 0 in text else "a crash, or log rotation by copytruncate,"
        return what, f". JSON has none, but {cause} leaves them. Mend it"
    problem, remedy = f"is not JSON ({error})", "Mend it"
    if isinstance(error, UnicodeDecodeError):
        problem = f"is not valid {encoding}"
        remedy = "Pass the file's `encoding` if it has another, such as 'cp1252', "
        remedy += "or `errors`='replace' to read past such bytes"
    elif isinstance(error, json.JSONDecodeError):
        text_before, text_after = error.doc[: error.pos], error.doc[error.pos :]
        problem = f"is not JSON ({error.msg} at character {error.pos + 1})"
        if error.msg == "Extra data" and not text_before[-1].isdigit() and _first_value(text_after)[0]:
            problem = f"holds several JSON values on one line, the second at character {error.pos + 1}"
            remedy = "Read the file with ba.json()"
    return problem, f": {shown(line)}. {remedy}"


def _refuse_one_document(buffer: ReadBuffer, start: int) -> None:
    """Raise if the first value spans lines. A first line that is merely broken is left to be a bad record."""
    first = buffer.peek(start, _SAMPLE_BYTES).lstrip().splitlines()[0]
    if nests_too_deeply(first) or _first_value(first.decode(errors="replace"))[0]:
        return
    buffer.wait_for(start, start + _SAMPLE_BYTES)
    sample = buffer.peek(start, _SAMPLE_BYTES).lstrip()
    if nests_too_deeply(sample):
        return
    text = sample.decode(errors="replace")
    whole, reached = _first_value(text)
    cut_short = not (buffer.at_end and buffer.stop <= start + _SAMPLE_BYTES)
    last_line = max(text.rfind("\n"), text.rfind("\r"))
    if whole or (cut_short and reached >= last_line) or first.strip() == b"[":
        what = "one JSON array" if text[0] == "[" else "JSON that is printed over several lines"
        raise FormatError(f"{buffer.source.name} is {what}, not JSON Lines; {_CONVERT}")


def _first_value(text: str) -> tuple[bool, int]:
    """Whether the text begins with a whole value, and how far it is JSON."""
    try:
        return True, json.JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError) as error:
        return False, getattr(error, "pos", 0)


def _check_only_line(buffer: ReadBuffer, start: int, newline: bytes) -> None:
    """An array of objects is a fine record, but as a file's only line it is more likely what json.dump wrote."""
    path, at = buffer.source.name, start
    while (text := buffer.peek(at, 1 << 20)) and newline not in text and at - start <= RECORD_LIMIT:
        at += len(text)
    terminated = newline in text
    if terminated and (text.partition(newline)[2].strip() or not buffer.at_end or buffer.stop > at + len(text)):
        return
    if not terminated or re.search(r"\.json(\.\w+)?$", path, re.IGNORECASE):
        raise FormatError(
            f"{path} is one JSON array, not JSON Lines; {_CONVERT}. If that array is meant as one record, end its line "
            "with a newline, and name the file .jsonl"
        )
    buffer.notices.setdefault(
        "array", f"{path} is one JSON array, and so one record. If its items are meant as the records, {_CONVERT}"
    )
