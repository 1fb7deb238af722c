from collections.abc import Callable
from typing import Any, Self, final

from _typeshed import ReadableBuffer

from blockalloc.formats.text.delimited import Delimiter
from blockalloc.formats.text.splitter import Records, Splitter

NESTING_LIMIT: int

@final
class JsonLines(Splitter):
    def __new__(cls, newline: Delimiter) -> Self: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

def count_values(splitter: JsonLines, data: ReadableBuffer) -> int: ...
def is_utf8(data: ReadableBuffer) -> bool: ...
def nests_too_deeply(data: bytes) -> bool: ...

@final
class Values(Records):
    def use_parsers(
        self,
        fast: Callable[[bytes], Any],
        malformed: type[Exception] | None,
        exact: Callable[[bytes, int, bool, Exception | None], Any],
    ) -> None: ...
    def only_check(self, check: Callable[[bytes], Any], longest: int) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
