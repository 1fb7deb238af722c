"""What a stage is, and what a sink must say."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.runtime.sinkwriter import SinkWriter

if TYPE_CHECKING:
    from blockalloc.steps.chain import Chain


class Stage(NamedTuple):
    """A scan, some steps and a sink."""

    scan: Scan
    chain: "Chain | None"
    sink: "Sink"
    settings: Settings


RunStage = Callable[[Stage], Generator[Any, None, None]]


class Sink:
    """Where a stage's results go. Workers are sent `function`, `writer` and `flow`; the methods run in the caller.

    Only a sink with `snapshot` and `restore` can have a checkpoint.
    Whatever `commit` and `finish` give is what the stage yields.
    """

    operation = ""  # a checkpoint knows the sink by this, which has its arguments, and by `functions`
    publishes = False  # `finish` has effects that a rerun would see, so a checkpoint is saved just before it
    needs_records = True  # else it only counts them, or copies their lines where they have any
    by_input = False  # it tells the job's inputs apart by the parts of its spans

    def __init__(self, function: Callable[[Any], Any], flow: Flow) -> None:
        self.function = function  # of a batch
        self.writer: Callable[[], SinkWriter] = SinkWriter  # each worker makes one, for the function's results
        self.flow = flow
        self.functions: dict[str, Any] = {"fn": function}  # the user's, by the names of their parameters

    def check(self, scan: Scan) -> None:
        """Refuse what could not be finished, before the stages that come before its own. `scan` is the job's first."""

    def restore(self, state: Any, complete: bool) -> None:
        """Carry on from what `snapshot` gave in an earlier run. If that was `complete`, nothing is left to commit."""
        raise NotImplementedError

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        """Get ready. `cleanup` is unwound however the stage ends, so it is also how a sink aborts."""

    def commit(self, report: Report) -> Iterable[Any]:
        """Make a report's results count. Each span comes exactly once."""
        return report.values()

    def snapshot(self) -> Any:
        """Its state after all the commits so far, for a checkpoint."""
        raise NotImplementedError

    def park(self, result: Any) -> Any:
        """For an ordered flow: a result that is not yet due, as a checkpoint can store it."""
        return result

    def unpark(self, stored: Any) -> Any:
        return stored

    def still_stands(self, state: Any) -> bool:
        """Whether a finished job's effects are as it left them. One that `publishes` has a snapshot from after that."""
        return True

    def finish(self, run: RunStage) -> Iterable[Any]:
        """End the work, now that all is committed. `run` runs a further stage."""
        return ()


def stable_id(name: str) -> Callable[[], None]:
    """What stands in `functions` for one of our own, so that it can be renamed, moved or compiled."""

    def stand_in() -> None:
        pass

    stand_in.__name__ = stand_in.__qualname__ = name
    return stand_in
