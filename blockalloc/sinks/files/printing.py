"""The sink of `save("-")`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.formats.writer import BYTE_ORDER_MARK, HeaderPolicy
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import RunStage, Sink, Stage
from blockalloc.sinks.files.packer import Packer
from blockalloc.sinks.files.sink import empty_batches, output_allowance


class PrintSink(Sink):
    """Only the caller writes, since standard output has no offsets. It gives the number of records, as {"-": n}."""

    def __init__(self, encode: Callable[[Any], Any], flow: Flow, headers: HeaderPolicy) -> None:
        super().__init__(encode, flow)
        self._headers, self._stream, self._count = headers, sys.stdout, 0

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        self._scan = stage.scan.first
        self.writer = functools.partial(Packer, None, None, output_allowance(stage))

    def commit(self, report: Report) -> Iterable[Any]:
        headers = self._headers
        for _, (written,), (records,), _, _, (marked,), data in report.values():
            if not self._count:
                self._heading = headers.first(written)
                self._emit(headers.top(self._heading) + BYTE_ORDER_MARK * (marked and headers.guards_mark))
            self._emit(data if written == self._heading else headers.recode(data, written, self._heading))
            self._count += records
        return ()

    def finish(self, run: RunStage) -> Iterable[Any]:
        if not self._count:
            self._emit(self._headers.top(self._headers.of_nothing(empty_batches(self._scan, None))))
        return [{"-": self._count}]

    def _emit(self, data: bytes) -> None:
        stream = self._stream
        stream.flush()
        if not hasattr(stream, "buffer"):  # a notebook's
            stream.write(data.decode(errors="backslashreplace"))
            return
        rest = memoryview(data)
        while rest:  # with -u it is a raw file, which may take only some
            rest = rest[stream.buffer.write(rest) or 0 :]
        stream.buffer.flush()
