"""Compiled: finding records of one size."""

from typing import Any

from blockalloc.formats.batch import Batch
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.readers import Cursor


class FixedCursor(Cursor):
    def __init__(self, buffer: ReadBuffer, layout: Any) -> None:
        super().__init__(buffer, layout)
        self._record_bytes: int = layout.record_bytes

    def first_record(self, start: int, stop: int) -> int:
        return start + (self.origin - start) % self._record_bytes

    def load_records(self, record: int, target: int) -> int:
        end = target + (record - target) % self._record_bytes
        buffer = self.buffer
        buffer.load(record, end)
        if buffer.stop >= end:
            return end
        buffer.wait_for(record, record + self._record_bytes)
        end = min(end, buffer.stop)
        if buffer.at_end and end == buffer.stop:
            self.layout.check_size(self.source.name, end)
            return end
        return end - (end - record) % self._record_bytes

    def cut(self, record: int, end: int, limit: int) -> int:
        return min(record + max(1, limit // self._record_bytes) * self._record_bytes, end)

    def batch(self, start: int, stop: int) -> Batch[Any]:
        return Batch(self.layout, self.buffer.view(start, stop), self.source.name, start, self.buffer.notices)
