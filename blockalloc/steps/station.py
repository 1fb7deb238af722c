"""Compiled: a step that reads ahead, with the items that wait for it, are in it, or have come out of it."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.steps.base import Path, Step
from blockalloc.steps.calls import Call
from blockalloc.steps.cells import GENERATOR, RECORD, Item
from blockalloc.steps.runner import Runner, items_done, poison_error

Permit = Callable[[int, int, int], int]  # of a step, its calls that run and those that could: how many of those may


class Station:
    def __init__(self, steps: tuple[Step, ...], index: int, runner: Runner) -> None:
        """`runner` has the steps between this one and the next station."""
        self.index, self.step, self.runner = index, (step := steps[index]), runner
        self.depth = sum(earlier.drops for earlier in steps[:index])
        self.size, self.limit = step.size or 1, step.concurrency or 1
        self.backlog = self.size * (1 + self.limit // 8)
        self.waiting: deque[Item] = deque()
        self.again: deque[list[Item]] = deque()  # halves of lists that failed, and generators with more to give
        self.running: dict[Call, list[Item]] = {}
        self.abandoned: set[Call] = set()  # still running, although nobody waits for them
        self.results: deque[Item] = deque()

    @property
    def has_room(self) -> bool:
        return len(self.waiting) < self.backlog

    @property
    def is_empty(self) -> bool:
        return not (self.waiting or self.again or self.running or self.results)

    def count_ready(self, size: int, flush: bool) -> int:
        """How many calls could begin. None can while the next station is not taking the results."""
        if len(self.results) >= self.size * self.limit + self.backlog:
            return 0
        return len(self.again) + (len(self.waiting) + (size - 1) * flush) // size

    def next_call(self, size: int, may_repeat: bool) -> tuple[Call, list[Item]]:
        """If the list `may_repeat`, its items keep copies, since a function may change records and then raise."""
        take = self.waiting.popleft
        items = self.again.popleft() if self.again else [take() for _ in range(min(size, len(self.waiting)))]
        first = items[0]
        if self.step.size:
            records, keeps_copies = [], may_repeat and len(items) > 1
            for item in items:
                records.append(item.value)
                if keeps_copies:
                    item.value = _spare(item.value)
            return Call(self.step, records), items
        if first.kind == GENERATOR:
            return Call(self.step, None, first.value), items
        skip = items_done(first.path, first.cell.progress) if self.step.expands else 0
        if self.step.expands:
            first.base, first.path = first.path, (*first.path, skip)
        return Call(self.step, first.value, skip=skip), items

    def take_results(self, items: list[Item], results: Iterable[Any]) -> None:
        for item, result in zip(items, results, strict=True):
            item.value = result
        self.results += items

    def take_items(self, call: Call, item: Item) -> Item:
        """Hand on what a generator has given, and return the item that stands for the rest of it."""
        item.kind, item.value = GENERATOR, call.rest
        for record in list(call.result):
            rest = item.split()
            item.kind, item.value, rest.path = RECORD, record, (*item.path[:-1], item.path[-1] + 1)
            self.results.append(item)
            item = rest
        return item

    def path_of(self, item: Item) -> Path:
        """Of the record that a call for this item was given."""
        return item.base if self.step.expands else item.path

    def may_have_poison(self, items: list[Item]) -> bool:
        for item in items:  # noqa: SIM110, since Cython does not type a generator's variable
            if item.cell.poison:
                return True
        return False

    def poison_error(self, item: Item) -> Exception | None:
        return poison_error(item.cell.poison, self.index, self.path_of(item)) if item.cell.poison else None

    def late_calls(self, seconds: float) -> list[Call]:
        limit = time.monotonic() - seconds
        return [call for call in self.running if call.moved < limit]


def _spare(record: Any) -> Any:
    if type(record) is tuple:
        return tuple(map(_spare, record))
    is_data = hasattr(record, "__setitem__") or hasattr(record, "__match_args__")  # the latter: dataclasses, Structs
    return copy.copy(record) if is_data and not isinstance(record, memoryview) else record
