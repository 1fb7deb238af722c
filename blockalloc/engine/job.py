"""What an operation asks of the workers, and everything a worker is sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.engine.backpressure import Backpressure
from blockalloc.engine.blockmap import BlockMap
from blockalloc.engine.collector import Collector
from blockalloc.engine.control import Control
from blockalloc.inputs.chain import Chain, Convicted
from blockalloc.inputs.plan import Entries, Plan, Span

if TYPE_CHECKING:
    from blockalloc.engine.handover import Handover


class Work(NamedTuple):
    """What an operation does with each batch."""

    fn: Callable[[Any], Any]
    collector: Callable[[], Collector]
    report_seconds: float | None = None  # how long a worker may keep results to itself; None: until they are full
    backpressure: bool = False  # whether workers wait for the consumer
    ordered: bool = False
    result_bytes: int = 64 << 20  # under backpressure: what all workers together may have in flight


class Job(NamedTuple):
    """Sent to each worker once."""

    plan: Plan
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
    handover: "Handover | None"
    kept: dict[int, list[Span]]  # by worker: gaps ahead of where it stopped, which `blocks` leaves out
    entries: Entries
    after_death: bool
    convicted: dict[int, Convicted]  # by part: records that hung or kept killing workers

    def close(self) -> None:
        self.blocks.scan.close()
        self.control.region.close()
        if self.backpressure:
            self.backpressure.region.close()
        if self.handover:
            self.handover.close()
