"""What an operation asks of the workers, and everything a worker is sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.core.spans import SeekPoints, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.shared.backpressure import Backpressure
from blockalloc.runtime.shared.blockmap import BlockMap
from blockalloc.runtime.shared.control import Control
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.steps.base import Chain, PoisonRecords

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import BatchQueue


class Work(NamedTuple):
    """What an operation does with each batch."""

    fn: Callable[[Any], Any]
    writer: Callable[[], SinkWriter]
    report_seconds: float | None = None  # how long a worker may keep results to itself; None: until they are full
    backpressure: bool = False  # whether workers wait for the consumer
    ordered: bool = False
    result_bytes: int = 64 << 20  # under backpressure: what all workers together may have in flight


class Job(NamedTuple):
    """Sent to each worker once."""

    scan: Scan
    work: Work
    init: Callable[[], object] | None
    batch_bytes: int | None
    heartbeat: bool  # report metrics often, for a progress bar
    timeline: bool
    chain: Chain | None
    worker_memory: int | None


class Round(NamedTuple):
    """Sent to each worker at the start, and again after each death."""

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
