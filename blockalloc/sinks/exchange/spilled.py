"""What an exchange has written, and the passes over it that must come before its records can be read."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from blockalloc.core.pickling import CopiedClass, Portable, restore_classes
from blockalloc.io.scan import Scan
from blockalloc.io.spill.runs import Run
from blockalloc.sinks.exchange.lanes import KeyRange, Lane, RangeSize, Rule, cut_ranges, lanes_of, size_of
from blockalloc.sinks.exchange.merger import position_key
from blockalloc.sinks.exchange.operations import Exchange, Unique
from blockalloc.sinks.exchange.ranges import EntryLayout, Heading, Merge, RangeScan, RecordScan
from blockalloc.sinks.exchange.room import Room
from blockalloc.sinks.exchange.sink import RunSink
from blockalloc.sinks.exchange.writers import CopyWriter, EntryPlan, MarkerWriter

_PLAIN: Heading = None, None, b"\n"


class Spilled(NamedTuple):
    lanes: list[Lane]  # that are to be read next
    merges: list[list[int]]  # sets of those that must first become one each
    waiting: list[Lane] | None  # while the `lanes` are of digests: those of the records
    classes: dict[str, CopiedClass]
    headings: dict[Heading, dict[int, int]]  # with inputs that have each, and where they first do
    range_size: tuple[int, int] = (*RangeSize(),)  # so that a resumed stage has the same ranges on any machine

    @classmethod
    def written(cls, sink: RunSink, exchange: Exchange, room: Room, before: "Spilled | None") -> Self:
        """`before` is what the stage read, if that was an earlier exchange's."""
        lanes, waiting = lanes_of(run for _, run in sink.runs), None
        if exchange.deduplicates:
            lanes, waiting = lanes_of(sink.digests), lanes
        headings = sink.headings or (before.headings if before else {})
        return cls(lanes, [], waiting, sink.classes, headings)._planned(room)

    @property
    def is_ready(self) -> bool:
        return not self.merges and self.waiting is None

    def next_pass(self, first: Scan, name: str, room: Room) -> tuple[RangeScan, RunSink]:
        """The scan and sink of a stage that merges lanes, or else finds the repeats."""
        sets, rule, writer = self._merged_sets() or [self.lanes], Rule(), CopyWriter
        if not self.merges:
            rule, writer = Unique.digests_rule, MarkerWriter  # type: ignore[assignment]
        merge = Merge(name, room.folders.folders, sets, self._ranges(sets, rule), rule, Portable({}))
        sink = RunSink(room, functools.partial(writer, EntryPlan()))
        sink.expected_bytes = sum(map(size_of, self.lanes))
        return RangeScan(first, merge), sink

    def after_pass(self, scan: RangeScan, sink: RunSink, room: Room) -> Self:
        if self.merges:
            merged: list[Lane] = [[] for _ in self.merges]
            for (part, _), run in sorted(sink.runs):
                merged[scan.merge.ranges[part].lanes].append(run)
            gone = {number for numbers in self.merges for number in numbers}
            lanes, waiting = [*merged, *(lane for n, lane in enumerate(self.lanes) if n not in gone)], self.waiting
        else:
            lanes, waiting = [*(self.waiting or ()), *lanes_of(run for _, run in sink.runs)], None
        return self._replace(lanes=lanes, waiting=waiting)._planned(room)

    def merge(self, exchange: Exchange, room: Room, inputs: int = 0) -> Merge:
        """Of all the lanes. Given the number of `inputs`, a range is the records of one."""
        ranges = self._ranges([self.lanes], exchange.rule)
        if inputs:
            size = max(1, sum(map(size_of, self.lanes)) // inputs)
            ranges = [KeyRange(0, position_key(part, 0), position_key(part + 1, 0), size) for part in range(inputs)]
        classes = Portable(restore_classes(self.classes))
        return Merge(exchange.name, room.folders.folders, [self.lanes], ranges, exchange.rule, classes)

    def records(self, first: Scan, exchange: Exchange, room: Room, by_input: bool, by_name: bool) -> RecordScan:
        merge = self.merge(exchange, room, len(first.parts) * by_input)
        headings = [sorted(self.headings, key=lambda heading: min(self.headings[heading].items())) or [_PLAIN]]
        if by_input and len(self.headings) > 1:
            own: dict[int, dict[int, Heading]] = {}
            for heading, parts in self.headings.items():
                for part, start in parts.items():
                    own.setdefault(part, {})[start] = heading
            by_start = (own.get(part, {0: _PLAIN}) for part in range(len(first.parts)))
            headings = [[found[start] for start in sorted(found)] for found in by_start]
        grouping = exchange.rule.group_bytes, room.group_limit
        layouts = [EntryLayout(n, some, *grouping, by_name) for n, some in enumerate(headings)]
        return RecordScan(first, merge, layouts, room.group_limit)

    def runs(self) -> Iterator[Run]:
        return (run for lane in (*self.lanes, *(self.waiting or ())) for run in lane)

    def dump(self) -> tuple[Any, ...]:
        """With no class of ours, for a checkpoint."""
        return tuple(self._with_runs_as(tuple))

    @classmethod
    def load(cls, stored: tuple[Any, ...]) -> Self:
        return cls(*stored)._with_runs_as(lambda fields: Run(*fields))

    def _with_runs_as(self, convert: Any) -> Self:
        lanes, waiting = (some and [list(map(convert, lane)) for lane in some] for some in (self.lanes, self.waiting))
        return self._replace(lanes=lanes or [], waiting=waiting)

    def _merged_sets(self) -> list[list[Lane]]:
        return [[self.lanes[number] for number in numbers] for numbers in self.merges]

    def _planned(self, room: Room) -> Self:
        merges, size = room.plan(self.lanes, self.waiting is None)
        return self._replace(merges=merges, range_size=(*size,))

    def _ranges(self, sets: list[list[Lane]], rule: Rule) -> list[KeyRange]:
        size = RangeSize(*self.range_size)
        return [one for n, lanes in enumerate(sets) for one in cut_ranges(n, lanes, rule.group_bytes, size)]
