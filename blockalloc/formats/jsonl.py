"""JSON Lines, with the values that json.loads gives. msgspec is exact or raises, so json gets only what it refuses."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from blockalloc.errors import FormatError, shown
from blockalloc.formats.batch import Batch
from blockalloc.formats.encodings import Text
from blockalloc.formats.jsonvalues import NESTING_LIMIT, Values, count_values, nests_too_deeply
from blockalloc.formats.text import TextFormat, TextLayout, delimiter_of
from blockalloc.formats.textcursor import RECORD_LIMIT, detect_newline
from blockalloc.inputs.buffer import ReadBuffer

_SAMPLE_BYTES = 16 << 10
_NOT_BLANK = re.compile(rb"\S")
_OPEN_FIRST_LINE = re.compile(rb"\s*+(?:[\[{]|[\[{][^\r\n]*[\[{,}])[ \t]*[\r\n]")
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[[ \t]*\{")
_CONVERT = "write one value on each line, as `jq -c '.[]'` does with an array"


@functools.cache
def _fast_parser() -> tuple[Callable[[bytes], Any], type[Exception]]:
    import msgspec

    return msgspec.json.Decoder().decode, msgspec.DecodeError


class JsonlLayout(TextLayout):
    may_be_empty = True
    too_long = "it is not JSON Lines; " + _CONVERT

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        values = Values(self.newline, batch.buffer, None, None, "strict", batch.path, batch.start)
        values.use_parsers(*_fast_parser(), functools.partial(_parse_exactly, batch.path))
        return values

    def count(self, batch: Batch[Any]) -> int:
        return count_values(self.newline, batch.buffer)

    def has_records(self, buffer: memoryview) -> bool:
        return _NOT_BLANK.search(buffer) is not None


class JsonlFormat(TextFormat):
    options = "jsonl()"
    encoding = None
    structured = True
    fallible = True

    def find_layout(self, buffer: ReadBuffer, text: Text) -> JsonlLayout:
        newline = delimiter_of(detect_newline(buffer, text.start))
        sample = buffer.peek(text.start, _SAMPLE_BYTES)
        if _OPEN_FIRST_LINE.match(sample):
            _refuse_one_document(buffer, text.start)
        if _ARRAY_OF_OBJECTS.match(sample):
            _check_only_line(buffer, text.start + len(sample) - len(sample.lstrip()), newline.delimiter)
        return JsonlLayout(text.start, newline, newline, None, "strict")


def _parse_exactly(path: str, line: bytes, offset: int, terse: bool) -> Any:
    if terse and not nests_too_deeply(line):
        return json.loads(line)
    where = f"{path}: the record at byte {offset}"
    if nests_too_deeply(line):
        raise FormatError(f"{where} nests more than {NESTING_LIMIT} deep, which is the limit: {shown(line)}")
    try:
        return json.loads(line)
    except RecursionError:
        raise FormatError(f"{where} nests too deeply for Python's recursion limit: {shown(line)}") from None
    except ValueError as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise FormatError(
            f"{where} is not JSON ({cause}): {shown(line)}. Mend it, or set it aside with `on_error`"
        ) from error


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
