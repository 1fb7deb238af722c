from collections.abc import Sequence
from typing import final

from _typeshed import ReadableBuffer

HEADER_BYTES: int

@final
class SpoolMemory:
    def __new__(cls, fd: int, size: int) -> SpoolMemory: ...
    def put(self, pieces: Sequence[ReadableBuffer]) -> int: ...
    def serve(self, connection: int, folder: bytes, flushes: bool) -> None: ...

def write_extents(folder: bytes, table: ReadableBuffer, data: ReadableBuffer, flushes: bool) -> int: ...
