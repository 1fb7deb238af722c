"""A window's calls: when each may begin, which are late, and what comes of those that end."""

import queue
import time

from blockalloc.core.errors import Fault
from blockalloc.steps.base import Filter
from blockalloc.steps.calls import Call, Caller
from blockalloc.steps.cells import (
    ENDED,
    GENERATOR,
    Item,
)
from blockalloc.steps.chain import Chain
from blockalloc.steps.contents import CELL_BYTES, Contents
from blockalloc.steps.runner import Runner, Watch, judge
from blockalloc.steps.station import Permit, Station

_CANCEL_SECONDS = 1.0


class Dispatcher:
    """It lasts as long as its worker, since a call may outlive the records that it was for."""

    def __init__(self, chain: Chain, unit: str, timeout: float | None, permit: Permit | None) -> None:
        self.is_replaceable = False  # its worker is a process, which can give way to a new one
        self.stations: list[Station] = []
        self._chain, self._unit, self._timeout, self._permit = chain, unit, timeout, permit
        self._caller = Caller()

    def reset(self, contents: Contents, watch: Watch, watch_calls: Watch) -> None:
        """Forget every record. Calls that are running count against the concurrency until they end."""
        self._contents, self._watch, self._watch_calls = contents, watch, watch_calls
        steps, before = self._chain.steps, self.stations
        indexes = [index for index, step in enumerate(steps) if step.reads_ahead]
        self.stations = [
            Station(steps, index, Runner(steps, index + 1, last, watch, self._chain.timed))
            for index, last in zip(indexes, [*indexes[1:], len(steps)], strict=True)
        ]
        for old, station in zip(before, self.stations, strict=False):
            station.abandoned = old.abandoned | old.running.keys()
            for call in old.running:
                self._caller.cancel(call)
            self._ask(station, 0)
        self._caller.drop_generators()
        self.gated: list[tuple[Station, Item]] = []  # expansions of records that hold too much
        self.careful = 0  # calls that are still to be made one at a time, to find which record kills workers
        self.wants_permits = self._is_jammed = False
        self._next_timing = 0.0
        watch_calls.leave()

    def close(self) -> None:
        self._caller.close()

    def be_careful(self) -> None:
        self.careful = 2 * max(station.size * station.limit for station in self.stations)

    def abandon(self, station: Station, call: Call) -> list[Item]:
        """Stop waiting for a call, and return its items."""
        call.ended = time.monotonic()
        station.abandoned.add(call)
        self._caller.cancel(call)
        return station.running.pop(call)

    @property
    def is_calling(self) -> bool:
        return any(station.running for station in self.stations)

    @property
    def must_wait(self) -> bool:
        """Whether a suspect is being called by itself, so that nothing else of the user's may run."""
        return bool(self.careful) and self.is_calling

    def has_stuck_calls(self, workers: int) -> bool:
        """Whether calls that timed out, and cannot be cancelled, are in the way. Only a new process is rid of them."""
        limit = time.monotonic() - _CANCEL_SECONDS
        for station in self.stations:
            stuck = sum(not call.step.is_async or call.ended < limit for call in station.abandoned)
            if stuck and (not station.running or stuck >= station.limit // (8 * workers)):
                return True
        return self._is_jammed

    def forget_abandoned(self) -> None:
        for station in self.stations:
            station.abandoned.clear()

    def begin_calls(self, station: Station, flush: bool) -> bool:
        size = 1 if self.careful else station.size
        ready = station.count_ready(size, flush)
        if self.careful:
            ready = min(ready, not self.is_calling)
        if not station.step.in_background:
            return ready > 0 and self._call_here(station, size)
        allowed = self._ask(station, ready)
        self.wants_permits |= allowed < ready and len(station.running) < station.limit
        calls = []
        for _ in range(allowed):
            call, items = station.next_call(size, self._chain.skips)
            if not self._is_poison(station, items):
                station.running[call] = items
                calls.append(call)
        if calls:
            self._name_oldest_call()
            self._caller.start(calls)
        return allowed > 0

    def collect(self, seconds: float) -> bool:
        """Take the calls that have ended, waiting that long for the first."""
        done, any_ended = self._caller.done, False
        while seconds or not done.empty():
            try:
                call, seconds = done.get(timeout=seconds), 0
            except queue.Empty:
                break
            any_ended = True
            for station in self.stations:
                station.abandoned.discard(call)
                if (items := station.running.pop(call, None)) is not None:
                    self._end_call(station, call, items)
        if any_ended:
            self._name_oldest_call()
        return any_ended

    def abandon_late_calls(self) -> bool:
        if not self._timeout or time.monotonic() < self._next_timing:
            return False
        self._next_timing = time.monotonic() + 0.01
        late = [(station, call) for station in self.stations for call in station.late_calls(self._timeout)]
        for station, call in late:
            items = self.abandon(station, call)
            if call.began is None and self.is_replaceable:  # another is blocking the event loop, and is to blame
                self._is_jammed = True
                continue
            cell, problem = items[0].cell, f"took longer than the `timeout` of {self._timeout:g} s"
            self._end_call(station, call, items, Fault(cell.source.path, cell.offset, problem, unit=self._unit))
        if late:
            self._name_oldest_call()
        return bool(late)

    def requeue(self, station: Station, item: Item) -> None:
        """Let an expansion carry on, unless its record holds too much that cannot leave."""
        if item.cell.weight >= CELL_BYTES and item.cell.first is not item:
            self.gated.append((station, item))
        elif item.kind == GENERATOR:
            station.again.appendleft([item])
        else:
            station.results.appendleft(item)

    def _ask(self, station: Station, ready: int) -> int:
        running = len(station.running) + len(station.abandoned)
        ready = max(0, min(ready, station.limit - running))
        return self._permit(station.index, running, ready) if self._permit and station.step.concurrency else ready

    def _call_here(self, station: Station, size: int) -> bool:
        call, items = station.next_call(size, self._chain.skips)
        if not self._is_poison(station, items):
            self._point(self._watch, station, items[0], several=len(items) > 1)
            call.run()
            self._watch.leave()
            self._end_call(station, call, items)
        return True

    def _is_poison(self, station: Station, items: list[Item]) -> bool:
        """Fail the items that hung or crashed in this step before. If there were any, the others go back."""
        if not (station.may_have_poison(items) and any(errors := list(map(station.poison_error, items)))):
            return False
        for item, error in zip(items, errors, strict=True):
            if error:
                self._contents.fail(item, station.index, error, urgent=True)
        station.waiting.extendleft(reversed([item for item, error in zip(items, errors, strict=True) if not error]))
        return True

    def _point(self, watch: Watch, station: Station, item: Item, several: bool) -> None:
        watch.leave()
        watch.point_at(item.cell.part, station.path_of(item))
        watch.name_step(station.index, station.depth, several)
        watch.enter(item.cell.offset)

    def _name_oldest_call(self) -> None:
        station = next((station for station in reversed(self.stations) if station.running), None)
        if station is None:
            self._watch_calls.leave()
        else:
            items = next(iter(station.running.values()))
            is_alone = self.careful and len(items) == sum(len(other.running) for other in self.stations) == 1
            self._point(self._watch_calls, station, items[0], several=not is_alone)

    def _end_call(self, station: Station, call: Call, items: list[Item], late: Fault | None = None) -> None:
        self._contents.seconds[station.index] += call.ended - (call.began or call.ended)
        self.careful, self._contents.has_news = max(0, self.careful - 1), True
        item, error = items[0], late.error(TimeoutError) if late else call.error
        if station.step.expands:
            item = station.take_items(call, item)
        if error is not None and len(items) > 1 and self._chain.skips and judge(error)[1]:
            station.again.extendleft([items[len(items) // 2 :], items[: len(items) // 2]])
        elif error is not None:
            if len(items) > 1:
                item = min(items, key=Item.position)
                judge(error)[0].add_note(f"in a list of {len(items)} records, of which this is the first:")
            self._contents.fail(item, station.index, error, urgent=late is not None)
        elif station.step.expands and call.rest is not None:
            self.requeue(station, item)
        elif station.step.expands or (isinstance(station.step, Filter) and not call.result):
            self._contents.finish(item, ENDED, station.index, None)
        elif isinstance(station.step, Filter):
            station.results.append(item)
        else:
            station.take_results(items, call.result if station.step.size else [call.result])
