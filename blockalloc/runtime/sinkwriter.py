"""Compiled: the workers' half of a sink."""

from typing import Any


class SinkWriter:
    """One worker's results since its last report. This one keeps nothing back: each is reported by itself."""

    def __init__(self) -> None:
        self.full = True  # whether they must be reported now
        self.load = 0.0  # how much the latest result added, where 1 is as much as one batch should
        self.portable = False  # whether what is taken is safe for plain pickle, and may hold a SharedFile
        self.held_bytes = 0  # memory that what was taken last keeps in use elsewhere, until it is consumed
        self._results: tuple[Any, ...] = ()

    def add(self, result: Any) -> None:
        """Take what the sink's function gave for one batch."""
        self._results = (result,)

    def take(self) -> tuple[Any, ...]:
        """Hand them over as one value, or none."""
        results, self._results = self._results, ()
        return results

    def flush(self) -> None:
        """On a cluster: a task's reports are about to leave together, so write whatever they count on."""
