"""Everything that a worker is sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.core.spans import SeekPoints, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.shared.backpressure import Backpressure
from blockalloc.runtime.shared.blockmap import BlockMap
from blockalloc.runtime.shared.control import Control
from blockalloc.runtime.sinkwriter import SinkWriter

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import BatchQueue
    from blockalloc.steps.chain import Chain

PoisonRecords = dict[int, tuple[Exception, int]]  # by offset: the error, and the depth at which it hung or crashed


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
    poison: dict[int, PoisonRecords]  # by part: records that hung or kept killing workers

    def close(self) -> None:
        self.blocks.allocator.close()
        self.control.region.close()
        if self.backpressure:
            self.backpressure.region.close()
        if self.queue:
            self.queue.close()
