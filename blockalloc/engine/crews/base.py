"""What the driver asks of a carrier."""

from collections.abc import Iterator

from blockalloc.engine.messages import Message
from blockalloc.engine.options import Settings
from blockalloc.engine.task import Job, Round

TICK_SECONDS = 0.05


class Crew:
    def __init__(self, job: Job, size: int) -> None:
        self.job = job
        self.size = size

    def routing(self, settings: Settings) -> tuple[Settings, int]:
        """The settings and the number of workers to lay a route for."""
        return settings, self.size

    def run(self, round: Round) -> Iterator[Message | None]:
        """Messages until every worker has finished the round or died, and None for each tick without any."""
        raise NotImplementedError

    def close(self, finished: bool) -> None:
        """Dismiss the workers. If the scan is not `finished`, the round has been told to stop."""
        raise NotImplementedError


def grace_seconds(finished: bool) -> float:
    """How long dismissed workers are waited for. After a finished scan, one may still be starting or tidying up."""
    return 5.0 if finished else 0.15
