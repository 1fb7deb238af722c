"""Compiled: how many bytes a worker takes at a time."""

import math

from blockalloc.io.scan import AUTOMATIC_BYTES, BLOCK_BYTES, Scan
from blockalloc.runtime.settings import Flow

_SMALLEST_BYTES = BLOCK_BYTES
_AUTOMATIC_BYTES = AUTOMATIC_BYTES
_CALL_SECONDS = 0.05  # what is taken cannot be stolen, so this bounds how long others may idle at the end
_GROWTH = 4
# A function that runs at gigabytes a second is mostly its own fixed cost, such as NumPy's for each call.
_FASTEST_BYTES = 2 << 20  # any more, and it falls out of the CPU cache
_FASTEST_CALL_SECONDS = 0.001
# Small batches for such a function are read a few at a time, which saves system calls and still fits the CPU cache.
# Their blocks are still taken one batch at a time, so that they can be stolen.
_AHEAD_BYTES = 384 << 10


class BatchSizer:
    """Asks for large runs while calls are cheap, and down to one block while they are slow."""

    def __init__(self, scan: Scan, batch_bytes: int | None, flow: Flow) -> None:
        self.batch_bytes = min(batch_bytes or 0, 1 << 60)  # 0: automatic
        self._largest = _AUTOMATIC_BYTES if flow.backpressure else _FASTEST_BYTES  # credit is counted in full batches
        self._full = scan.full_run_bytes(batch_bytes, flow.batch_scale)
        self._call_seconds = _CALL_SECONDS * flow.batch_scale
        self._adapts = not batch_bytes or (flow.output_sizes_batches and batch_bytes > 8 * _SMALLEST_BYTES)
        if batch_bytes:
            self._largest, self._call_seconds = 0, math.inf
        self.run_bytes = _SMALLEST_BYTES if self._adapts else self._full
        self.ahead_bytes = 0  # a shorter run may be read together with those after it, up to this size

    def observe(self, nbytes: int, seconds: float, load: float) -> None:
        """The function took `seconds` for a batch of `nbytes`. A `load` above 1 says that it gave too much."""
        if not self._adapts:
            self.run_bytes = self._full
            self.ahead_bytes = _AHEAD_BYTES if seconds < _FASTEST_CALL_SECONDS else 0
            return
        load = max(load, seconds / self._call_seconds, 1e-6)
        fitting = int(nbytes / load)
        largest = max(self._full, min(int(fitting * _FASTEST_CALL_SECONDS / _CALL_SECONDS), self._largest))
        if load > 1:
            self.run_bytes = max(_SMALLEST_BYTES, min(fitting, self.run_bytes, largest))
        elif fitting > self.run_bytes:
            self.run_bytes = min(fitting, _GROWTH * self.run_bytes, largest)

    def follow(self, run_bytes: int) -> None:
        """Read runs of the size that those who call the function ask for, if they have said."""
        if run_bytes and self._adapts:
            self.run_bytes = run_bytes

    def resume_from(self, nbytes: int) -> None:
        """A batch that somebody else sized is about to be observed."""
        if self._adapts:
            self.run_bytes = max(self.run_bytes, min(nbytes, self._full))

    def observe_nothing(self) -> None:
        """A run lay inside one long record."""
        self.run_bytes = min(_GROWTH * self.run_bytes, max(self._full, _AUTOMATIC_BYTES))
