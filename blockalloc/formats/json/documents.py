"""JSON that is laid out in any way: the items of an array, or values in a row. Memory is bounded by one item."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from blockalloc.core.errors import FormatError, shown
from blockalloc.formats.items import ItemFormat, MalformedItem, skipping
from blockalloc.formats.json.brackets import ValueEnd, whole_values
from blockalloc.formats.json.format import fast_parser
from blockalloc.formats.json.values import NESTING_LIMIT
from blockalloc.formats.text.cursor import RECORD_LIMIT
from blockalloc.formats.text.encodings import TextOptions, open_text
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.window import Window

_RUN_BYTES = 64 << 10
_LOOK_AHEAD_BYTES = 8 << 20  # for whether a first array is the only value
_SPACE = re.compile(rb"[ \t\r\n]*")
_END = b""


class JsonFormat(ItemFormat):
    structured = True

    def __init__(self, at: str | Sequence[str] | None) -> None:
        keys = () if at is None else (at,) if isinstance(at, str) else at
        if not (isinstance(keys, tuple | list) and all(isinstance(key, str) for key in keys)):
            raise TypeError(f"`at` must be a key, or a tuple of keys, and not {at!r:.80}")
        self._keys = tuple(map(str.__str__, keys))
        self.options = f"json(at={self._keys!r})" if keys else "json()"

    def member_suffix(self) -> str:
        return ".json"

    def open(self, buffer: ReadBuffer) -> Window:
        open_text(buffer, TextOptions(None, "strict", nuls_expected=False, vouched=False, structured=True), whole=True)
        return Window(buffer)

    def runs(self, stream: Window, skip: int) -> Iterator[list[bytes]]:
        return skipping(_Text(stream).items(self._keys), skip)

    def parse_all(self, items: list[bytes]) -> list[Any] | None:
        parse, refusal = fast_parser()
        try:
            values: list[Any] = parse(b"[%b]" % b",".join(items)) if len(items) > 1 else [parse(items[0])]
        except (refusal, ValueError, RecursionError):
            return None
        return values

    def parse(self, item: bytes) -> Any:
        """msgspec is exact or raises, so json gets only what it refuses."""
        try:
            return (self.parse_all([item]) or [json.loads(item.decode("utf-8", "surrogatepass"))])[0]
        except (ValueError, RecursionError) as error:
            problem = "is not valid UTF-8" if isinstance(error, UnicodeError) else f"is not JSON ({error})"
            raise MalformedItem(problem, f": {shown(item)}. Mend it, or set it aside with `on_error`") from error


class _Text:
    """A place in a file. It follows the syntax around the items, and leaves theirs to the parser."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._at = len(codecs.BOM_UTF8) * (window.copy(0, 3) == codecs.BOM_UTF8)

    def items(self, keys: tuple[str, ...]) -> Iterator[list[bytes]]:
        if keys:
            while self._peek():
                yield from self._array_at(keys, 0)
        elif self._peek() == b"[" and not self._is_one_of_several():
            yield from self._array()
            if self._peek():
                raise self._error("more follows its array; remove that, or put each array in a file of its own")
        elif self._peek() and not self._begins_value():
            raise self._unexpected("a value")
        else:
            while self._peek():
                yield self._run(in_array=False) or [self._value()]

    def _begins_value(self, keeps: bool = False) -> bool:
        return (first := self._peek(keeps)) != _END and first in b'[{"-0123456789tfnNI'

    def _is_one_of_several(self) -> bool:
        start, end = self._at, self._find_end(_LOOK_AHEAD_BYTES, keeps=True, must_end=False)
        self._at = end or start
        has_more, self._at = end is not None and self._begins_value(keeps=True), start
        return has_more

    def _array(self) -> Iterator[list[bytes]]:
        self._at += 1
        if self._take(b"]"):
            return
        while True:
            while run := self._run(in_array=True):
                yield run
            value, is_last = self._value(), not self._take(b",")
            if is_last and not self._take(b"]"):
                raise self._unexpected("a comma or ]")
            yield [value]
            if is_last:
                return

    def _array_at(self, keys: tuple[str, ...], depth: int) -> Iterator[list[bytes]]:
        if (first := self._peek()) != (b"[" if depth == len(keys) else b"{"):
            subject = f"the value of {keys[depth - 1]!r}" if depth else "a top-level value"
            wanted = "an array" if depth == len(keys) else "an object"
            raise self._error(f"{subject} is not {wanted}; check `at`") if first else self._unexpected(wanted)
        if depth == len(keys):
            return (yield from self._array())
        self._at, seen, found = self._at + 1, list[str](), False
        while not self._take(b"}"):
            if seen and not self._take(b","):
                raise self._unexpected("a comma or }")
            if (key := self._key()) != keys[depth]:
                self._skip_value()
            elif found:
                raise self._error(f"an object has the key {key!r} twice; mend it")
            else:
                found = True
                yield from self._array_at(keys, depth + 1)
            seen[20:] = [key]
        if not found:
            raise self._error(f"an object ends without the key {keys[depth]!r}; choose `at` from {seen!r:.300}")

    def _key(self) -> str:
        if self._peek() != b'"':
            raise self._unexpected("a key")
        try:
            key: str = json.loads(text := self._value())
        except ValueError:
            raise self._error(f"the key {shown(text)} is not JSON; mend it") from None
        if not self._take(b":"):
            raise self._unexpected("a colon")
        return key

    def _run(self, in_array: bool) -> list[bytes]:
        self._window.forget(self._at)
        values, length = whole_values(self._window.view(self._at, 1)[:_RUN_BYTES], in_array, NESTING_LIMIT)
        self._at += length
        return values

    def _value(self) -> bytes:
        self._expect_value()
        if (end := self._find_end(RECORD_LIMIT, keeps=True)) is None:
            raise self._error(
                f"a value exceeds the record limit of {RECORD_LIMIT} bytes. If the records are an array in it, name "
                "that with `at`"
            )
        start, self._at = self._at, end
        return self._window.copy(start, end - start)

    def _skip_value(self) -> None:
        self._expect_value()
        self._at = self._find_end(1 << 62, keeps=False) or self._at

    def _expect_value(self) -> None:
        if self._peek() in b",:]}":  # as the end is too
            raise self._unexpected("a value")

    def _find_end(self, most_bytes: int, keeps: bool, must_end: bool = True) -> int | None:
        """Of the value that begins here; None if it is longer than that."""
        value, at = ValueEnd(NESTING_LIMIT + (not must_end)), self._at
        while at - self._at <= most_bytes:
            if (end := value.find(piece := self._window.view(at, 1))) >= 0:
                return at + end if at + end - self._at <= most_bytes else None
            if not piece and value.is_scalar:
                return at
            if value.is_too_deep or not piece:
                if not must_end:
                    break
                if piece:
                    raise self._error(f"a value nests more than {NESTING_LIMIT} deep, which is the limit")
                raise self._error("a value is never closed, so the file is truncated or damaged; fetch it again")
            at += len(piece)
            self._window.forget(0 if keeps else at)
        return None

    def _peek(self, keeps: bool = False) -> bytes:
        """Pass over space, and return the next byte; none at the end."""
        while view := self._window.view(self._at, 1):
            self._at += (length := _SPACE.match(view).end())  # type: ignore[union-attr]
            if length < len(view):
                return bytes(view[length : length + 1])
            self._window.forget(0 if keeps else self._at)
        return _END

    def _take(self, mark: bytes) -> bool:
        is_there = self._peek() == mark
        self._at += is_there
        return is_there

    def _unexpected(self, wanted: str) -> FormatError:
        if not self._peek():
            return self._error(f"it ends where {wanted} should follow, so it is truncated; fetch it again")
        return self._error(
            f"{wanted} should come, but there is {shown(bytes(self._window.view(self._at, 40)[:40]))}; mend it"
        )

    def _error(self, problem: str) -> FormatError:
        return FormatError(f"{self._window.name} cannot be read as JSON: at byte {self._at}, {problem}")
