"""What a scan does with its batches, and everything a worker is sent."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blockalloc.allocator.region import Region
from blockalloc.engine.board import Board
from blockalloc.engine.route import Route
from blockalloc.formats.plan import Plan, Span


class Collector:
    """One worker's results since its last report."""

    def add(self, result: Any) -> None:
        raise NotImplementedError

    def strain(self) -> float:
        """How much the latest result added, where 1 is as much as one batch should."""
        return 0.0

    def full(self) -> bool:
        """Whether they must be reported now."""
        return False

    def take(self) -> tuple[Any, ...]:
        """Hand them over as one payload, or none."""
        raise NotImplementedError


class Task(NamedTuple):
    fn: Callable[[Any], Any]
    collector: Callable[[], Collector]
    patience: float | None = None  # seconds for which a worker may keep results to itself; None: until they are full
    windowed: bool = False  # whether workers wait for the consumer
    ordered: bool = False


class Job(NamedTuple):
    """Sent to each worker once."""

    plan: Plan
    task: Task
    init: Callable[[], object] | None
    batch_bytes: int | None
    memo: Region | None
    heartbeat: bool  # report effort often, for a progress bar
    timeline: bool


class Round(NamedTuple):
    """Sent to each worker at the start, and again after each death."""

    route: Route
    board: Board
    resumed: dict[int, Span]  # streamed gaps kept for the workers that have already decompressed up to them
    after_death: bool
