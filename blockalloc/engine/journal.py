"""What reduce and write know of checkpoints."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from blockalloc.engine.driver import Delivery
from blockalloc.engine.options import Settings
from blockalloc.formats.files import FilePlan
from blockalloc.formats.plan import Span


class Journal:
    """Where a scan starts from. This one records nothing; a Checkpoint does."""

    def __init__(self, gaps: list[Span]) -> None:
        self.gaps = gaps
        self.state: Any = None  # what the consumer had made of the spans that are done

    def follow(self, deliveries: Iterator[Delivery], snapshot: Callable[[], Any]) -> Iterator[tuple[Any, ...]]:
        """The payloads. Between two of them, `snapshot()` must give the consumer's state after all so far."""
        return (payloads for _, payloads in deliveries)

    def record(self, state: Any) -> None:
        """Store `state` now."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        pass


def open_journal(plan: FilePlan, settings: Settings, operation: str, functions: dict[str, Any]) -> Journal:
    if settings.checkpoint is None:
        return Journal(plan.spans())
    from blockalloc.engine.checkpoint import Checkpoint

    return Checkpoint(
        settings.checkpoint, settings.checkpoint_key, plan, operation, functions | {"init": settings.init}
    )
