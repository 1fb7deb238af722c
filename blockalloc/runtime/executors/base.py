"""What the coordinator asks of an executor."""

from collections.abc import Iterator

from blockalloc.core.spans import Gap
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import Message
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.shared.blockmap import BlockMap

TICK_SECONDS = 0.05


class Executor:
    has_rounds = False  # whether it can lose workers, and so be asked for more rounds than the first

    def __init__(self, job: Job, size: int) -> None:
        self.job = job
        self.size = size

    def map_blocks(self, gaps: list[Gap], settings: Settings) -> BlockMap:
        return BlockMap(self.job.scan, gaps, settings, self.size, self.job.flow)

    def run(self, round: Round) -> Iterator[Message | None]:
        """Messages until every worker has finished its round or died, and None for each tick without any."""
        raise NotImplementedError

    def join(self, worker: int, round: Round) -> None:
        """During `run`: send a worker that is in no round, or its replacement, into this one."""
        raise NotImplementedError

    def kill(self, worker: int) -> None:
        """Kill a worker, whose death is then told like any other. Only processes are asked."""
        raise NotImplementedError

    def is_backlogged(self, worker: int) -> bool:
        """Whether it may be waiting for the caller to read its messages."""
        return False

    def close(self, finished: bool) -> None:
        """Release the workers. If the scan is not `finished`, the round has been told to stop."""
        raise NotImplementedError


def grace_seconds(finished: bool) -> float:
    """How long released workers are waited for. After a finished scan, one may still be starting or tidying up."""
    return 5.0 if finished else 0.15
