"""What an operation knows of checkpoints."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from blockalloc.core.spans import Gap
from blockalloc.runtime.coordinator.driver import Start
from blockalloc.runtime.messages import Report


class Checkpoint:
    """Where a scan starts from. This one starts from the beginning and records nothing."""

    def __init__(self, gaps: list[Gap]) -> None:
        self.start = Start(gaps)
        self.state: Any = None  # what the operation had made of the spans that are done

    def follow(self, reports: Iterator[Report], snapshot: Callable[[], Any]) -> Iterator[Report]:
        """The same reports. Between two of them, `snapshot()` must give the operation's state after all so far."""
        return reports

    def record(self, state: Any) -> None:
        """Store `state` now."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        pass
