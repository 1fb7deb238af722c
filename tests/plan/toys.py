"""A format, a step and a sink, as a developer would add them. docs/architecture.md shows this code."""

import heapq

from blockalloc.formats.items import ItemFormat
from blockalloc.formats.pieces import Encoder
from blockalloc.formats.writer import Writer
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import Sink
from blockalloc.steps.base import Step


class Framed(ItemFormat):
    """Each record is two bytes of length, and then that much UTF-8."""

    options = "framed()"

    def split(self, file):
        while length := file.read(2):
            yield file.read(int.from_bytes(length))

    def parse(self, item):
        return item.decode()


class FramedEncoder(Encoder):
    def encode(self, record, heading):
        return len(data := record.encode()).to_bytes(2) + data


class FramedWriter(Writer):
    def encoder(self, batch):
        return FramedEncoder()


class Repeat(Step):
    """Gives each record `function(record)` times."""

    method = "repeat"

    def apply(self, record):
        return [record] * self.function(record)


class Largest(Sink):
    """Gives the `n` largest records."""

    def __init__(self, n):
        super().__init__(lambda batch: heapq.nlargest(n, batch), Flow(backpressure=True))
        self.operation, self.n, self.found = f"largest({n})", n, []

    def commit(self, report):
        for some in report.values():
            self.found = heapq.nlargest(self.n, self.found + some)
        return ()

    def snapshot(self):
        return self.found

    def restore(self, state, complete):
        self.found = state

    def finish(self, run):
        return [self.found]
