from collections.abc import Callable
from typing import Any, Self, final

from _typeshed import ReadableBuffer

from blockalloc.formats.text.delimited import Delimiter
from blockalloc.formats.text.splitter import Records
from blockalloc.io.pages import Pages

def skip_lines(newline: Delimiter, pages: Pages, line: int, stop: int, count: int) -> tuple[int, int]: ...

@final
class LineMatcher:
    def __new__(
        cls, newline: Delimiter, match: Callable[[Any], object], first_bytes: bytes, as_text: bool, charmap: str | None
    ) -> Self: ...
    def search(self, pages: Pages, line: int, limit: int, at_end: bool) -> tuple[int, bool]: ...
    def count(self, data: ReadableBuffer) -> int: ...

@final
class Groups(Records):
    def use_rule(self, lines: int, matcher: LineMatcher | None) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> bytes | str: ...
