from collections.abc import Callable
from typing import Any, Final, Self, final

from _typeshed import ReadableBuffer

from blockalloc.formats.text.splitter import Records, Splitter

STRAY_QUOTE: int
MERGED_ROWS: int
LIKE_COMMENT: int
OTHER_WIDTH: int

@final
class Dialect(Splitter):
    empty_starts: Final[bytes]
    def __new__(
        cls,
        sep: str,
        quote: str | None,
        escape: str | None,
        comment: bytes | None,
        blanks: bytes = b"",
        skips_spaces: bool = False,
    ) -> Self: ...
    def __reduce__(self) -> tuple[Any, ...]: ...
    def first_row(self, data: ReadableBuffer) -> int: ...
    def count_rows(
        self, data: ReadableBuffer, doubts: int, width: int, complain: Callable[[int, int, int], object] | None
    ) -> int: ...

@final
class Rows(Records):
    def check(self, doubts: int, width: int, complain: Callable[[int, int, int], object]) -> None: ...
    def use_names(self, names: list[str]) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
