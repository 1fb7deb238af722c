"""Everything that a worker is sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.core.spans import Position, SeekPoints, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.shared.backpressure import Backpressure
from blockalloc.runtime.shared.blockmap import BlockMap
from blockalloc.runtime.shared.control import Control
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.steps.base import Path
from blockalloc.steps.tally import Poison

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import BatchQueue
    from blockalloc.runtime.shared.permits import Permits
    from blockalloc.steps.chain import Chain


class Job(NamedTuple):
    """The workers' half of a stage. It is sent to each of them once."""

    scan: Scan
    chain: "Chain | None"
    function: Callable[[Any], Any]  # these three are the sink's
    writer: Callable[[], SinkWriter]
    flow: Flow
    init: Callable[[], object] | None
    batch_bytes: int | None
    heartbeat: bool  # report metrics often, for a progress bar
    timeline: bool
    worker_memory: int | None
    timeout: float | None
    permits: "Permits | None" = None  # if a step has a `concurrency`

    @property
    def has_steps(self) -> bool:
        """Whether a user's function is called for each record, so that one batch may be worth sharing."""
        return bool(self.chain and self.chain.steps)


class Round(NamedTuple):
    """One pass over the gaps. It is sent to each worker at the start, and again after each death."""

    blocks: BlockMap
    control: Control
    backpressure: Backpressure | None
    queue: "BatchQueue | None"
    kept: dict[int, list[Span]]  # by worker: gaps ahead of where it stopped, which `blocks` leaves out
    seek_points: SeekPoints
    after_death: bool
    poison: dict[Position, list[Poison]]  # by record: its items that hung or kept killing workers
    begun: dict[Position, Path]  # as in Gaps

    def close(self) -> None:
        self.blocks.allocator.close()
        self.control.region.close()
        if self.backpressure:
            self.backpressure.region.close()
        if self.queue:
            self.queue.close()
