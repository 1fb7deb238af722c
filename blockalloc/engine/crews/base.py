"""What the driver asks of a carrier."""

from collections.abc import Iterator

from blockalloc.engine.messages import Message
from blockalloc.engine.options import Settings
from blockalloc.engine.route import Route
from blockalloc.engine.task import Job, Round
from blockalloc.formats.plan import Span

TICK_SECONDS = 0.05


class Crew:
    def __init__(self, job: Job, size: int) -> None:
        self.job = job
        self.size = size

    def lay_route(self, gaps: list[Span], settings: Settings) -> Route:
        return Route(self.job.plan, gaps, settings, self.size, self.job.task.ordered)

    def run(self, round: Round) -> Iterator[Message | None]:
        """Messages until every worker has finished the round or died, and None for each tick without any."""
        raise NotImplementedError

    def close(self, finished: bool) -> None:
        """Dismiss the workers. If the scan is not `finished`, the round has been told to stop."""
        raise NotImplementedError


def grace_seconds(finished: bool) -> float:
    """How long dismissed workers are waited for. After a finished scan, one may still be starting or tidying up."""
    return 5.0 if finished else 0.15
