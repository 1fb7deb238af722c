from typing import Any, Final, Self, final

from _typeshed import ReadableBuffer

from blockalloc.formats.text.splitter import Records, Splitter

@final
class Delimiter(Splitter):
    def __new__(cls, delimiter: bytes) -> Self: ...
    delimiter: Final[bytes]
    def count_ends(self, data: ReadableBuffer, state: int) -> tuple[int, int]: ...
    def __reduce__(self) -> tuple[Any, ...]: ...

@final
class Lines(Records):
    def __iter__(self) -> Self: ...
    def __next__(self) -> bytes | str: ...
