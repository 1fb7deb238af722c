"""The part of a chain from its first step that reads ahead. It works on the records of many batches at once.

Records are fed in while there is room, and come out as runs of finished cells, which need not be in order: one slow
call holds back only its own record.
"""

import queue
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import Fault
from blockalloc.core.spans import Position
from blockalloc.core.weights import Scale
from blockalloc.formats.batch import Batch, layout_of, lines_at, notices_of
from blockalloc.steps import cells, runner
from blockalloc.steps.base import Filter, Path
from blockalloc.steps.calls import Call, Caller
from blockalloc.steps.cells import (
    BAD,
    DROPS,
    ENDED,
    FATAL,
    GENERATOR,
    OUTPUT,
    RECORD,
    RUN_BYTES,
    STACK,
    Cell,
    Finished,
    Item,
)
from blockalloc.steps.chain import Chain, Slice, with_excerpt
from blockalloc.steps.loop import unlike_an_end
from blockalloc.steps.runner import MORE, Runner, Watch, judge
from blockalloc.steps.station import Permit, Station
from blockalloc.steps.tally import Rejected

_FRONT_SECONDS = 0.05  # how often the oldest finished records leave
_AGE_SECONDS = 0.5  # and the others, which are kept that long in the hope of longer runs
_VISIT_BYTES = 1 << 20  # of output, before the worker gets its turn again
_VISIT_SECONDS = 0.05
_CELL_BYTES = 2 * RUN_BYTES  # a record's expansions wait once this much of its output is held
_OVERSHOOT = 256  # items beyond a full station, rather than a pause in the middle of a record
_CANCEL_SECONDS = 1.0


class Window:
    def __init__(self, chain: Chain, unit: str, timeout: float | None = None, permit: Permit | None = None) -> None:
        """Without a `permit`, each step has all its concurrency here."""
        self.is_replaceable = False  # its worker is a process, which can give way to a new one
        self._chain, self._unit, self._timeout, self._permit = chain, unit, timeout, permit
        self.watch, self.watch_calls = Watch(), Watch()  # for this thread, and for the oldest call in the background
        self._stations: list[Station] = []
        self._caller = Caller()
        self._scale = Scale()
        self.reset()

    def reset(self, watches: tuple[Watch, Watch] | None = None) -> None:
        """Forget every record. Calls that are running count against the concurrency until they end."""
        if watches:
            self.watch, self.watch_calls = watches
        steps, before = self._chain.steps, self._stations
        indexes = [index for index, step in enumerate(steps) if step.reads_ahead]
        self._stations = [
            Station(
                index,
                steps[index],
                sum(step.drops for step in steps[:index]),
                Runner(steps, index + 1, last, self.watch, self._chain.timed),
            )
            for index, last in zip(indexes, [*indexes[1:], len(steps)], strict=True)
        ]
        for old, station in zip(before, self._stations, strict=False):
            station.abandoned = old.abandoned | old.running.keys()
            for call in old.running:
                self._caller.cancel(call)
        for station in self._stations:
            self._ask(station, 0)
        self._cells = cells.Cells()
        self._latest: Cell | None = None  # of the latest feeding
        self._open: dict[Position, Cell] = {}
        self._gated: list[tuple[Station, Item]] = []  # expansions of records that hold too much
        self._runs: deque[list[Cell]] = deque()
        self._seconds = [0.0] * len(steps)
        self._fatal: Item | None = None
        self._heeded: Item | None = None  # the failure that the stations have been cleared for
        self._careful = 0  # calls that are still to be made one at a time, to find which record kills workers
        self._fresh_bytes = 0  # of output, since all the cells were last gone through
        self._next_front = self._next_aging = self._next_timing = 0.0
        self._has_news = self.wants_permits = self.is_jammed = False
        self.watch_calls.leave()

    def close(self) -> None:
        self._caller.close()

    # Records in.

    @property
    def appetite(self) -> int:
        """How many records keep the first station busy."""
        return self._stations[0].size * self._stations[0].limit

    def wants(self, position: Position | None = None) -> bool:
        """Whether it takes more input, which would begin there."""
        if not self._stations[0].has_room or self.must_wait or (self._fatal and not self.precedes_failure(position)):
            return False
        cell = self._open.get(position) if position else None
        return cell is None or cell.weight < _CELL_BYTES

    def precedes_failure(self, position: Position | None) -> bool:
        return bool(self._fatal and position and position < self._fatal.position()[:2])

    def feed(self, slice: Slice, start: int, seconds: float | None, most: int = 1 << 62) -> int:
        """Take records from the slice while there is room, and return how many. Its span begins at `start`."""
        loop, source, station, history = slice.loop, slice.source, self._stations[0], slice.history
        new: list[Cell] = []
        cell, count, has_prefix = self._open.pop((slice.part, source.start), None), 0, station.index > 0
        if seconds:
            loop.limit_time(seconds)
        fatal, self._latest = self._fatal, cell
        while self._fatal is fatal:
            excess = max(len(station.waiting) - station.backlog, count - most)
            if excess >= (_OVERSHOOT if cell else 0) or (cell is None and count and self._careful):
                loop.pause()
            error, path = None, tuple[int, ...]()
            try:
                record = loop.pull(cell is not None)
            except (Exception, SystemExit) as raised:
                record, error, path = None, raised, loop.runner.failed_path if loop.step >= 0 else ()
            if cell is None:
                if record is runner.ENDED and not loop.runner.stack:
                    break
                new.append(cell := Cell(slice.part, source, start, loop.offset, loop.record_stop, loop.following))
                cell.progress, cell.poison = history.begun.get(loop.offset, ()), history.poison.get(loop.offset)
                if cell.poison and any(entry.error is None for entry in cell.poison):
                    self._careful = 2 * max(station.size * station.limit for station in self._stations)
            if has_prefix and any(drops := loop.account.take_ended()):
                cell.append(DROPS, 0, (), drops)
            if error is not None:
                self._fail(cell.append(RECORD, loop.step, path, None), loop.step, error, loop.runner.met_poison)
            elif record is not runner.ENDED:
                station.waiting.append(cell.append(RECORD, station.index, loop.runner.path(), record))
                count += 1
            if not loop.runner.stack:
                cell.open_at, start, cell = None, cell.stop, None
            elif record is runner.ENDED:
                cell.open_at, self._open[cell.part, cell.offset] = loop.progress, cell
                break
        if self._fatal is not fatal:
            loop.pause()
            if cell is not None:
                cell.open_at = loop.progress
        slice.keep_paused()
        self._add_seconds(loop.runner.take_seconds())
        if cell is None and start < loop.stop:  # what was dropped after the last record
            new.append(Cell(slice.part, source, start, start, start, loop.stop))
            new[-1].append(DROPS, 0, (), loop.account.take_ended())
        self._detach(new, source)
        self._cells.all += new
        self._latest, self._has_news = new[-1] if new else self._latest, True
        return count

    def end_span(self, part: int, start: int, stop: int, receipt: Any) -> None:
        """Say which span the latest feeding completes, if there was one. `receipt` comes back with its last cell."""
        cell, self._latest, self._has_news = self._latest, None, True
        if cell is None and start < stop:
            self._cells.all.append(cell := Cell(part, _NO_BATCH, start, start, start, stop))
        if cell is not None:
            cell.stop = stop if cell.open_at is None else cell.stop  # a last record may reach beyond its span
            cell.receipts = [*(cell.receipts or ()), receipt]

    def _detach(self, new: list[Cell], source: Batch[Any]) -> None:
        """Let go of the batch's memory: a few records that wait for a list to fill would keep much of it."""
        layout, lines = layout_of(source), lines_at(source, [cell.offset for cell in new])
        if hasattr(source, "buffer"):
            empty: Batch[Any] = Batch(layout, memoryview(b""), source.path, source.start, notices_of(source))
            for cell, line in zip(new, lines, strict=True):
                cell.data, cell.line, cell.source = layout.data_of(source, cell.offset, cell.record_stop), line, empty

    # The steps.

    def advance(self, flush: bool) -> bool:
        """Do what can be done without waiting, and say whether that was anything. `flush` ends lists that are short."""
        moved = self._collect(0)
        if self._gated:
            gated, self._gated = self._gated, []
            for station, item in gated:
                self._requeue(station, item)
        if self._timeout and (now := time.monotonic()) > self._next_timing:
            self._next_timing = now + 0.01
            moved |= self._abandon_late_calls()
        if self._fatal:
            self._drop_unwanted()
        self.wants_permits = False
        for number in reversed(range(len(self._stations))):
            station, following = self._stations[number], self._stations[number + 1 : number + 2]
            if station.results and not self.must_wait:
                moved |= self._pass_on(station, following[0] if following else None)
            is_last = flush and all(earlier.is_empty for earlier in self._stations[:number])
            moved |= self._begin_calls(station, is_last)
        return moved

    def wait(self, seconds: float) -> None:
        """Return when a call has ended, or after that long."""
        self._collect(seconds)

    @property
    def is_calling(self) -> bool:
        return any(station.running for station in self._stations)

    @property
    def must_wait(self) -> bool:
        """Whether a suspect is being called by itself, so that nothing else of the user's may run."""
        return bool(self._careful) and self.is_calling

    @property
    def is_gated(self) -> bool:
        """Whether a record cannot go on until some of its output has left."""
        return bool(self._gated)

    @property
    def is_working(self) -> bool:
        """Whether anything is left that could be finished without more input, and without its output leaving."""
        return not all(station.is_empty for station in self._stations)

    def has_stuck_calls(self, workers: int) -> bool:
        """Whether calls that timed out, and cannot be cancelled, are in the way. Only a new process is rid of them."""
        limit = time.monotonic() - _CANCEL_SECONDS
        for station in self._stations:
            stuck = sum(not call.step.is_async or call.ended < limit for call in station.abandoned)
            if stuck and (not station.running or stuck >= station.limit // (8 * workers)):
                return True
        return self.is_jammed

    def forget_abandoned(self) -> None:
        for station in self._stations:
            station.abandoned.clear()

    def _begin_calls(self, station: Station, flush: bool) -> bool:
        size = 1 if self._careful else station.size
        ready = station.count_ready(size, flush)
        if self._careful:
            ready = min(ready, not self.is_calling)
        if not station.step.in_background:
            return ready > 0 and self._call_here(station, size)
        allowed = self._ask(station, ready)
        self.wants_permits |= allowed < ready and len(station.running) < station.limit
        calls = []
        for _ in range(allowed):
            call, items = station.next_call(size)
            if not self._is_poison(station, items):
                station.running[call] = items
                calls.append(call)
        if calls:
            self._name_oldest_call()
            self._caller.start(calls)
        return allowed > 0

    def _ask(self, station: Station, ready: int) -> int:
        running = len(station.running) + len(station.abandoned)
        ready = max(0, min(ready, station.limit - running))
        return self._permit(station.index, running, ready) if self._permit and station.step.concurrency else ready

    def _call_here(self, station: Station, size: int) -> bool:
        call, items = station.next_call(size)
        if not self._is_poison(station, items):
            self._point(self.watch, station, items[0], several=len(items) > 1)
            call.run()
            self.watch.leave()
            self._end_call(station, call, items)
        return True

    def _is_poison(self, station: Station, items: list[Item]) -> bool:
        """Fail the items that hung or crashed in this step before. If there were any, the others go back."""
        errors = [station.poison_error(item) for item in items if item.cell.poison]
        if not any(errors):
            return False
        errors = list(map(station.poison_error, items))
        for item, error in zip(items, errors, strict=True):
            if error:
                self._fail(item, station.index, error, urgent=True)
        station.waiting.extendleft(reversed([item for item, error in zip(items, errors, strict=True) if not error]))
        return True

    def _point(self, watch: Watch, station: Station, item: Item, several: bool) -> None:
        watch.leave()
        watch.point_at(item.cell.part, station.path_of(item))
        watch.name_step(station.index, station.depth, several)
        watch.enter(item.cell.offset)

    def _name_oldest_call(self) -> None:
        station = next((station for station in reversed(self._stations) if station.running), None)
        if station is None:
            self.watch_calls.leave()
        else:
            self._point(self.watch_calls, station, next(iter(station.running.values()))[0], several=not self._careful)

    def _collect(self, seconds: float) -> bool:
        """Take the calls that have ended, waiting that long for the first."""
        done, any_ended = self._caller.done, False
        while seconds or not done.empty():
            try:
                call, seconds = done.get(timeout=seconds), 0
            except queue.Empty:
                break
            any_ended = True
            for station in self._stations:
                station.abandoned.discard(call)
                if (items := station.running.pop(call, None)) is not None:
                    self._end_call(station, call, items)
        if any_ended:
            self._name_oldest_call()
        return any_ended

    def _abandon_late_calls(self) -> bool:
        assert self._timeout
        late = [(station, call) for station in self._stations for call in station.late_calls(self._timeout)]
        for station, call in late:
            items, call.ended = station.running.pop(call), time.monotonic()
            station.abandoned.add(call)
            self._caller.cancel(call)
            if (
                call.began is None and self.is_replaceable
            ):  # another call is blocking the event loop, so this is not to blame
                self.is_jammed = True
                continue
            cell, problem = items[0].cell, f"took longer than the `timeout` of {self._timeout:g} s"
            self._end_call(station, call, items, Fault(cell.source.path, cell.offset, problem, unit=self._unit))
        if late:
            self._name_oldest_call()
        return bool(late)

    def _end_call(self, station: Station, call: Call, items: list[Item], late: Fault | None = None) -> None:
        self._seconds[station.index] += call.ended - (call.began or call.ended)
        self._careful, self._has_news = max(0, self._careful - 1), True
        item, error = items[0], late.error(TimeoutError) if late else call.error
        if station.step.expands:
            item = station.take_items(call, item)
        if error is not None and len(items) > 1 and self._chain.skips and judge(error)[1]:
            station.again.extendleft([items[len(items) // 2 :], items[: len(items) // 2]])
        elif error is not None:
            if len(items) > 1:
                item = min(items, key=Item.position)
                judge(error)[0].add_note(f"in a list of {len(items)} records, of which this is the first:")
            self._fail(item, station.index, error, urgent=late is not None)
        elif station.step.expands and call.rest is not None:
            self._requeue(station, item)
        elif station.step.expands or (isinstance(station.step, Filter) and not call.result):
            self._finish(item, ENDED, station.index, None)
        elif isinstance(station.step, Filter):
            station.results.append(item)
        else:
            for item, result in zip(items, call.result if station.step.size else [call.result], strict=True):
                item.value = result
            station.results += items

    def _requeue(self, station: Station, item: Item) -> None:
        """Let an expansion carry on, unless its record holds too much that cannot leave."""
        if item.cell.weight >= _CELL_BYTES and item.cell.first is not item:
            self._gated.append((station, item))
        elif item.kind == GENERATOR:
            station.again.appendleft([item])
        else:
            station.results.appendleft(item)

    def _pass_on(self, station: Station, following: Station | None) -> bool:
        """Take a station's results through the steps behind it, to the next station or to the end."""
        results, steps, watch, moved = station.results, station.runner, self.watch, False
        has_steps = station.index + 1 < (following.index if following else len(self._chain.steps))
        enough, deadline = self._fresh_bytes + _VISIT_BYTES, time.monotonic() + _VISIT_SECONDS
        while (
            results and (following.has_room if following else self._fresh_bytes < enough) and not self._is_newly_fatal()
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
                watch.enter(cell.offset)
                try:
                    record, error = steps.run(record), None
                except (Exception, SystemExit) as raised:
                    error = raised
                watch.leave()
                rest = item.split() if steps.stack else None
                if error is not None:
                    item.path = steps.failed_path
                    self._fail(item, steps.step, error, steps.met_poison)
                elif record is runner.ENDED:
                    self._finish(item, ENDED, steps.step, None)
                else:
                    self._deliver(item, steps.path(), record, following)
                if rest is None:
                    break
                item, record = rest, MORE
                has_room = following.has_room if following else self._fresh_bytes < enough
                if not has_room or self._fatal or time.monotonic() > deadline:
                    item.kind, item.value, item.path = STACK, steps.stack, steps.next_path()
                    self._requeue(station, item)
                    break
            if time.monotonic() > deadline:
                break
        self._add_seconds(steps.take_seconds())
        return moved

    def _is_newly_fatal(self) -> bool:
        return self._fatal is not self._heeded

    def _deliver(self, item: Item, path: Path, record: Any, following: Station | None) -> None:
        item.kind, item.path, item.value = RECORD, path, record
        if following is not None:
            following.waiting.append(item)
            return
        item.weight = self._scale.weigh(record, _CELL_BYTES) + 200  # with what is kept for it here
        item.cell.weight += item.weight
        self._fresh_bytes += item.weight
        self._finish(item, OUTPUT, 0, record)

    def _finish(self, item: Item, kind: int, step: int, value: Any) -> None:
        item.kind, item.step, item.value, self._has_news = kind, step, value, True
        item.cell.unfinished -= 1

    def _fail(self, item: Item, step: int, raised: BaseException, urgent: bool) -> None:
        error, skippable = judge(raised)
        if self._chain.skips and skippable:
            self._finish(item, BAD, step, (error, urgent))
            return
        item.kind, item.step, item.value = FATAL, step, unlike_an_end(error)
        if self._fatal is None or item.position() < self._fatal.position():
            self._fatal = item

    def _drop_unwanted(self) -> None:
        """After a failure, only what a serial loop would have done before it is finished."""
        assert self._fatal
        self._heeded, limit = self._fatal, self._fatal.position()
        self._gated = [(station, item) for station, item in self._gated if item.position() < limit]
        for station in self._stations:
            station.waiting = deque(item for item in station.waiting if item.position() < limit)
            station.results = deque(item for item in station.results if item.position() < limit)
            station.again = deque(items for items in station.again if min(map(Item.position, items)) < limit)
            for call, items in list(station.running.items()):
                if min(map(Item.position, items)) > limit:
                    del station.running[call]
                    station.abandoned.add(call)
                    self._caller.cancel(call)

    def _add_seconds(self, seconds: list[float] | None) -> None:
        for step, spent in enumerate(seconds or ()):
            self._seconds[step] += spent

    # Records out.

    @property
    def has_failed(self) -> bool:
        return self._fatal is not None

    def failure(self) -> tuple[Rejected, Position]:
        """The bad record that is not to be skipped, and where the span begins that holds it and has not left."""
        assert self._fatal
        cell = self._fatal.cell
        return with_excerpt(cell.rejected(self._fatal.value, 0, self._fatal.step)), (cell.part, cell.start)

    def positions(self) -> list[Position]:
        """Where each cell that has not left begins."""
        return [(cell.part, cell.start) for run in (self._cells.all, *self._runs) for cell in run]

    def holds(self, position: Position) -> bool:
        return self._cells.holds(position)

    def take_finished(self, has_credit: Callable[[Cell], bool], last: bool, in_order: bool = False) -> Finished | None:
        """A run of finished records, if one should leave now. If this is the `last` chance, each leaves in turn.

        Of a record that is unfinished, the front leaves only if it `has_credit`, and is large or has waited.
        """
        if self.must_wait:
            return None
        if not self._runs and self._cells.all and (self._has_news or last or time.monotonic() > self._next_aging):
            now, is_quiet = time.monotonic(), not self.is_calling
            is_heavy, aged = self._fresh_bytes > RUN_BYTES or bool(self._gated), now > self._next_aging
            if last or is_quiet or is_heavy or now > self._next_front:
                self._runs += self._cells.take_runs(
                    (last or is_quiet or is_heavy) and not in_order,
                    aged and not in_order,
                    lambda cell: last or ((cell.weight > RUN_BYTES or (aged and cell.seen)) and has_credit(cell)),
                )
                self._next_front, self._has_news = now + _FRONT_SECONDS, bool(self._gated) and bool(self._runs)
                self._next_aging = now + _AGE_SECONDS if aged else self._next_aging
                self._fresh_bytes *= not (is_quiet or is_heavy or aged)
        if not self._runs:
            return None
        seconds, self._seconds = self._seconds, [0.0] * len(self._seconds)
        return Finished(self._chain, self._runs.popleft(), seconds)


_NO_BATCH: Any = None
