from collections.abc import Iterable
from typing import Any, Final, Self, final

from blockalloc.formats.pieces import LineFinder, RecordCursor
from blockalloc.sinks.exchange.buffer import RunBuffer
from blockalloc.sinks.exchange.entries import ValueWriter

@final
class Collector:
    entries: Final[RunBuffer]
    digests: Final[RunBuffer | None]
    values: Final[ValueWriter]
    first_of_tag: Final[dict[int, bytes]]
    def __new__(cls, plan: Any) -> Self: ...
    def add_records(
        self,
        records: Iterable[Any],
        cursor: RecordCursor,
        buffer: memoryview,
        start: int,
        part: int,
        finder: LineFinder | None,
        has_paths: bool,
    ) -> None: ...
    def add_pairs(self, pairs: dict[Any, Any]) -> None: ...
