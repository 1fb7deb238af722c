"""The sinks of `reduce` and `count`."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.core.notices import warn_user
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import RunStage, Sink, Stage, stable_id
from blockalloc.sinks.fold import Fold, combine_checked
from blockalloc.sinks.merge import merge

_REPORT_SECONDS = 0.5  # about what a worker's death costs
_MANY_KEYS = 1_000_000
_ADVICE = (
    f"reduce() has merged over {_MANY_KEYS:,} keys, which only the caller can do and must hold in memory. "
    "aggregate(fn, operator.add) merges on every core, within a budget"
)


class ReduceSink(Sink):
    """Each worker folds its own results, and the caller folds theirs. It gives one value."""

    operation = "reduce"

    def __init__(self, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], initial: list[Any]) -> None:
        """`initial` holds the initial value, if there is one."""
        super().__init__(fn, Flow(report_seconds=_REPORT_SECONDS))
        self.writer, self.functions = functools.partial(Fold, combine), {"fn": fn, "combine": combine}
        self._combine, self._initial, self._fold = combine, initial, Fold(combine)

    def restore(self, state: list[Any], complete: bool) -> None:
        for partial in state:
            self._fold.add(partial)

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        self._scan, self._chain, _, self._settings = stage
        self._advising = self._combine is merge and stage.settings.workers != 0 and stage.settings.client is None

    def commit(self, report: Report) -> Iterable[Any]:
        for partial in report.values():
            self._fold.add(partial)
            if self._advising and operator.length_hint(self._fold.partials[0]) > _MANY_KEYS:
                self._advising = False
                warn_user(_ADVICE, RuntimeWarning)
        return ()

    def snapshot(self) -> list[Any]:
        return self._fold.partials

    def finish(self, run: RunStage) -> Iterable[Any]:
        values = [*self._initial, *self._fold.take()]
        if len(values) == 2:
            return [combine_checked(self._combine, *values)]
        return values or [self.function(self._empty_batch())]

    def _empty_batch(self) -> Any:
        batch = self._scan.empty_batch()
        if self._chain:
            from blockalloc.steps.chain import Slice
            from blockalloc.steps.chainbatch import ChainBatch

            batch = ChainBatch(Slice(self._chain, 0, batch))
        batch.state = self._settings.init() if self._settings.init else None
        return batch


class CountSink(ReduceSink):
    needs_records = False

    def __init__(self) -> None:
        from blockalloc.steps.chainbatch import count_records

        super().__init__(count_records, operator.add, [0])
        self.functions["fn"] = stable_id("count_records")
