"""How a stage is run: what the user chose, and what its sink needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from blockalloc.allocator.schedule import Schedule
from blockalloc.steps.badrecords import OnError


class Recorder(Protocol):
    """Keeps statistics."""

    def begin(self, sizes: Sequence[int], unit: str, workers: int) -> None: ...
    def add(self, worker: int, metrics: Any) -> None: ...
    def set_steps(self, rows: list[Any]) -> None: ...
    def set_spilled(self, nbytes: int) -> None: ...


class Settings(NamedTuple):
    """The user's options, checked. api/options.py says what each means."""

    workers: int | None = None
    threads: bool = False
    batch_bytes: int | None = None
    init: Callable[[], object] | None = None
    progress: bool | Callable[[int, Any], object] = False
    schedule: Schedule | None = None
    steal: bool = True
    sync: bool | None = None
    retries: int = 2
    checkpoint: str | None = None
    checkpoint_key: str | int | bytes | None = None
    stats: Recorder | None = None
    client: Any = None
    on_error: OnError = "raise"
    timeout: float | None = None
    worker_memory: int | None = None
    max_bad: int | None = None
    keep_checkpoint: bool = False
    memory: int | None = None
    spill: str | None = None
    storage_options: Mapping[str, Any] | None = None

    @property
    def in_caller(self) -> bool:
        return self.threads or self.workers == 0


class Flow(NamedTuple):
    """How a sink wants its results to come."""

    ordered: bool = False
    backpressure: bool = False  # whether workers wait for the consumer; `ordered` needs that
    result_bytes: int = 64 << 20  # under backpressure: what all workers together may have in flight
    report_seconds: float | None = None  # how long a worker may keep results to itself; None: until they are full
    batch_scale: int = 1  # automatic batches may be this many times as large, and as long, as usual
    output_sizes_batches: bool = False  # batches shrink when they give too much, even below a given `batch_bytes`
    early_seconds: float = math.inf  # a lower `report_seconds`, while the scan is young
