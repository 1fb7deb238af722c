"""Where a worker puts its function's results."""

from typing import Any


class SinkWriter:
    """One worker's results since its last report. Each operation has its own."""

    def __init__(self) -> None:
        self.full = False  # whether they must be reported now
        self.load = 0.0  # how much the latest result added, where 1 is as much as one batch should
        self.portable = False  # whether what is taken is safe for plain pickle, and may hold a SharedFile
        self.held_bytes = 0  # memory that what was taken last keeps in use elsewhere, until it is consumed

    def add(self, result: Any) -> None:
        raise NotImplementedError

    def take(self) -> tuple[Any, ...]:
        """Hand them over as one value, or none."""
        raise NotImplementedError
