"""Compiled: the part of a chain from its first step that reads ahead. It works on many batches' records at once.

Records are fed in while there is room, and come out as runs of finished cells, which need not be in order: one slow
call holds back only its own record.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from blockalloc.steps import runner
from blockalloc.steps.base import Path
from blockalloc.steps.cells import (
    ENDED,
    RECORD,
    STACK,
    Cell,
    Finished,
    Item,
)
from blockalloc.steps.chain import Chain
from blockalloc.steps.contents import Contents
from blockalloc.steps.dispatch import Dispatcher
from blockalloc.steps.intake import Intake
from blockalloc.steps.runner import MORE, Watch
from blockalloc.steps.station import Permit, Station

_VISIT_BYTES = 1 << 20  # of output, before the worker gets its turn again
_VISIT_SECONDS = 0.05


class Window:
    """Records come in through `intake`, lie in `contents`, and are called on by `dispatcher`. This moves them along."""

    def __init__(self, chain: Chain, unit: str, timeout: float | None = None, permit: Permit | None = None) -> None:
        """Without a `permit`, each step has all its concurrency here."""
        self.dispatcher = Dispatcher(chain, unit, timeout, permit)
        self._chain = chain
        self._watches = Watch(), Watch()  # for this thread, and for the oldest call in the background
        self.reset()

    def reset(self, watches: tuple[Watch, Watch] | None = None) -> None:
        """Forget every record."""
        self._watches = watches or self._watches
        self.contents = Contents(self._chain)
        self.dispatcher.reset(self.contents, *self._watches)
        self.intake = Intake(self.contents, self.dispatcher)
        self._heeded: Item | None = None  # the failure that the stations have been cleared for

    def close(self) -> None:
        self.reset()
        self.dispatcher.close()

    def advance(self, flush: bool) -> bool:
        """Do what can be done without waiting, and say whether that was anything. `flush` ends lists that are short."""
        dispatcher, stations = self.dispatcher, self.dispatcher.stations
        moved = dispatcher.collect(0)
        gated, dispatcher.gated = dispatcher.gated, []
        for station, item in gated:
            dispatcher.requeue(station, item)
        moved |= dispatcher.abandon_late_calls()
        if self.contents.fatal:
            self._drop_unwanted()
        dispatcher.wants_permits = False
        for number in reversed(range(len(stations))):
            station, following = stations[number], stations[number + 1 : number + 2]
            if station.results and not dispatcher.must_wait:
                moved |= self._pass_on(station, following[0] if following else None)
            moved |= dispatcher.begin_calls(station, flush and all(earlier.is_empty for earlier in stations[:number]))
        return moved

    def take_finished(self, has_credit: Callable[[Cell], bool], last: bool, in_order: bool = False) -> Finished | None:
        """As for Contents."""
        if self.dispatcher.must_wait and not last:
            return None
        return self.contents.take_finished(has_credit, last, in_order, not self.dispatcher.is_calling, self.is_gated)

    @property
    def is_gated(self) -> bool:
        """Whether a record cannot go on until some of its output has left."""
        return bool(self.dispatcher.gated)

    @property
    def is_working(self) -> bool:
        """Whether anything is left that could be finished without more input, and without its output leaving."""
        return not all(station.is_empty for station in self.dispatcher.stations)

    def _pass_on(self, station: Station, following: Station | None) -> bool:
        """Take a station's results through the steps behind it, to the next station or to the end."""
        results, steps, watch, moved = station.results, station.runner, self._watches[0], False
        has_steps = station.index + 1 < (following.index if following else len(self._chain.steps))
        enough, deadline = self.contents.fresh_bytes + _VISIT_BYTES, time.monotonic() + _VISIT_SECONDS
        while (
            results
            and (following.has_room if following else self.contents.fresh_bytes < enough)
            and self.contents.fatal is self._heeded
        ):
            item, moved = results.popleft(), True
            if not has_steps:
                self._deliver(item, item.path, item.value, following)
                continue
            cell, record = item.cell, item.value
            if item.kind == STACK:
                steps.stack, record = item.value, MORE
            else:
                steps.stack, item.base = [], item.path
            steps.begin(item.base, cell.progress, cell.poison)
            watch.point_at(cell.part, steps.path())
            while True:
                try:
                    record, error = steps.run(record, cell.offset), None
                except (Exception, SystemExit) as raised:
                    error = raised
                rest = item.split() if steps.stack else None
                if error is not None:
                    item.path = steps.failed_path
                    self.contents.fail(item, steps.step, error, steps.met_poison)
                elif record is runner.ENDED:
                    self.contents.finish(item, ENDED, steps.step, None)
                else:
                    self._deliver(item, steps.path(), record, following)
                if rest is None:
                    break
                item, record = rest, MORE
                has_room = following.has_room if following else self.contents.fresh_bytes < enough
                if not has_room or self.contents.fatal or time.monotonic() > deadline:
                    item.kind, item.value, item.path = STACK, steps.stack, steps.next_path()
                    self.dispatcher.requeue(station, item)
                    break
            if time.monotonic() > deadline:
                break
        self.contents.add_seconds(steps.take_seconds())
        return moved

    def _deliver(self, item: Item, path: Path, record: Any, following: Station | None) -> None:
        item.kind, item.path, item.value = RECORD, path, record
        if following is None:
            self.contents.output(item)
        else:
            following.waiting.append(item)

    def _drop_unwanted(self) -> None:
        """After a failure, only what a serial loop would have done before it is finished."""
        assert self.contents.fatal
        self._heeded, limit = self.contents.fatal, self.contents.fatal.position()
        self.dispatcher.gated = [(station, item) for station, item in self.dispatcher.gated if item.position() < limit]
        for station in self.dispatcher.stations:
            station.waiting = deque(item for item in station.waiting if item.position() < limit)
            station.results = deque(item for item in station.results if item.position() < limit)
            station.again = deque(items for items in station.again if min(map(Item.position, items)) < limit)
            for call, items in list(station.running.items()):
                if min(map(Item.position, items)) > limit:
                    self.dispatcher.abandon(station, call)
