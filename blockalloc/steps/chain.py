"""A chain of steps at work on a batch. Workers, `head` and `share` all drive it through a Slice."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from blockalloc.core.errors import fault_of, shown
from blockalloc.formats.batch import Batch, Column, layout_of, lines_at, narrow_batch
from blockalloc.formats.pieces import RecordCursor
from blockalloc.io.scan import Scan
from blockalloc.steps.base import Path, Step
from blockalloc.steps.chainbatch import ChainBatch, ChainLayout
from blockalloc.steps.counts import StepCounts
from blockalloc.steps.loop import RecordLoop
from blockalloc.steps.runner import Account, Runner, Watch
from blockalloc.steps.tally import Outcome, Poison, Rejected


class Chain(NamedTuple):
    """A stage's steps, and whether bad records are left out. A stage that needs neither has no chain."""

    steps: tuple[Step, ...] = ()
    skips: bool = False
    explains_all: bool = False  # else only the first bad record's error is wanted
    timed: bool = False
    follows_exchange: bool = False
    parses: bool = True  # else the sink only counts records, or copies their lines
    selection: Callable[[int, int, int], memoryview] | None = None  # the offsets of a span's records that are wanted

    @property
    def reads_ahead(self) -> bool:
        return any(step.reads_ahead for step in self.steps)

    def account(self, explain: bool = True) -> Account:
        """`explain` asks for the error of the first bad record."""
        return Account(self.steps, sys.maxsize if self.explains_all else explain)

    def record_after(self, batch: Batch[Any], length: int) -> int:
        """The first offset, at least `length` into the batch, at which it can be cut; else its stop."""
        loop = Slice(Chain(skips=True), 0, batch, explain=False).loop
        return next((loop.following for _ in loop if loop.following - batch.start >= length), batch.stop)


class Paused(NamedTuple):
    """A record whose expansions are open, in the worker that began it."""

    record_stop: int
    following: int
    stack: list[Any]
    progress: Path


class History(NamedTuple):
    """What is known of a part's records from earlier work, by their offsets."""

    poison: dict[int, list[Poison]]
    begun: dict[int, Path]  # all of the record before that path is done
    paused: dict[int, Paused]


class Slice(ChainLayout):
    """The records of one batch from its start, for as long as its time lasts. Each is computed when asked for.

    They go through the steps up to the first that reads ahead, where a Window takes over.
    """

    def __init__(
        self,
        chain: Chain,
        part: int,
        source: Batch[Any],
        history: History | None = None,
        watch: Watch | None = None,
        explain: bool = True,
    ) -> None:
        self.source, self.start, self.part, self._chain = source, source.start, part, chain
        self.history = history = history or History({}, {}, {})
        steps, watch, paused = chain.steps, watch or Watch(), history.paused.pop(source.start, None)
        last = next((index for index, step in enumerate(steps) if step.reads_ahead), len(steps))
        unread = narrow_batch(source, paused.following, source.stop) if paused else source
        runner, record_bytes = Runner(steps, 0, last, watch, chain.timed), layout_of(source).record_bytes
        records = iter(unread) if chain.parses else layout_of(unread).unparsed(unread, not chain.follows_exchange)
        self.loop = loop = RecordLoop(records, unread.start, unread.stop, record_bytes, runner, chain.account(explain))
        if chain.selection and unread.start < unread.stop:
            loop.select(chain.selection(part, unread.start, unread.stop))
        self._begun_before = history.begun | {source.start: paused.progress} if paused else history.begun
        loop.heed(history.poison, history.begun)
        if any(step.expands for step in steps[:last]):
            loop.expect_expansions()
        if paused:
            loop.resume(source.start, paused.record_stop, paused.stack, paused.progress)
        watch.point_at(part, runner.path())
        if chain.skips and last == len(steps):
            loop.skip_bad()
        self._iterated = False
        self._all: list[Any] | None = None  # its records, if they had to be computed before anybody iterated

    def run(self, function: Callable[[ChainBatch], object], seconds: float | None = None) -> Outcome:
        """Call the function with the batch of what the steps give, unless that is nothing."""
        loop = self.loop
        if seconds:
            loop.limit_time(seconds)
        if loop.peek():
            function(ChainBatch(self))
        self.settle()  # the function may have left some records
        self.keep_paused()
        failed = [] if loop.error is None else [(loop.skipped[-1], 0, loop.step, loop.error)]
        rejected = self._rejected([*loop.account.explained, *failed])
        fatal = rejected.pop() if failed else None
        return outcome_of(loop.account, loop.stop, loop.progress, loop.runner.take_seconds(), rejected, fatal)

    def keep_paused(self) -> None:
        """If the loop stopped in the middle of a record, leave that in the history for the next slice."""
        loop = self.loop
        if loop.runner.stack and loop.error is None:
            self.history.paused[loop.offset] = Paused(
                loop.record_stop, loop.following, loop.runner.stack, loop.progress
            )

    def settle(self) -> int:
        rest = self.loop.settle(True)
        if not self._iterated:
            self._all = rest
        return self.loop.stop

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        if self._all is not None:
            return iter(self._all)
        if not self._iterated:
            self._iterated = True
            return self.loop
        self.settle()
        source = narrow_batch(self.source, self.source.start, self.source.stop)
        again = Slice(self._chain, self.part, source, History(self.history.poison, self._begun_before, {})).loop
        again.repeat({start for start, _ in self.loop.skipped})
        return itertools.islice(again, self.loop.account.given)

    def count(self, batch: Batch[Any]) -> int:
        self.settle()
        return self.loop.account.given

    def count_without_keeping(self) -> int:
        self.loop.settle(False)
        return self.loop.account.given

    def take_columns(self, batch: Batch[Any], most: int) -> list[Column] | None:
        if self._chain.steps or not (columns := layout_of(self.source).take_columns(self.source, most)):
            return None
        self.loop.give_all(len(columns[0].present))
        return columns

    def end_here(self) -> None:
        self.loop.end_here()

    def lines(self) -> tuple[RecordCursor, memoryview, int]:
        return self.loop, getattr(self.source, "buffer", memoryview(b"")), self.source.start

    def good_stretches(self, name: str) -> list[tuple[int, int]]:
        if self._chain.steps or self._chain.follows_exchange:
            return super().good_stretches(name)
        start, stop = self.source.start, self.settle()
        edges = [start, *(edge for record in self.loop.skipped if record[0] < stop for edge in record), stop]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _rejected(self, errors: list[tuple[Any, int, int, Exception]]) -> list[Rejected]:
        if not errors:
            return []
        lines, layout = lines_at(self.source, [start for (start, _), *_ in errors]), layout_of(self.source)
        traces = [layout.trace(layout.data_of(self.source, start, stop)) for (start, stop), *_ in errors]
        return [
            Rejected(self.part, start, line, data, error, depth, stop, step, origin, layout.path_of(self.source, start))
            for ((start, stop), depth, step, error), line, (origin, data) in zip(errors, lines, traces, strict=True)
        ]


def outcome_of(
    account: Account,
    stop: int,
    progress: Path,
    seconds: list[float] | None,
    explained: list[Rejected],
    fatal: Rejected | None,
) -> Outcome:
    explained, fatal = list(map(with_excerpt, explained)), fatal and with_excerpt(fatal)
    ended = account.take_ended()
    counts = StepCounts(account.given, account.skipped, ended, account.bad, seconds or [0.0] * len(ended))
    progress = progress if any(progress) else ()
    return Outcome(stop, progress, counts, account.leading, account.first_good, explained, fatal, account.urgent)


def with_excerpt(rejected: Rejected) -> Rejected:
    """Add the record's path and text to the error for a hang or a crash, which was made without it."""
    if rejected.step >= 0 and (fault := fault_of(rejected.error)) and not fault.rest:
        fault._replace(subject=rejected.path or fault.subject, rest=f": {shown(rejected.data)}").attach_to(
            rejected.error
        )
    return rejected


def raise_if_fatal(scan: Scan, fatal: Rejected | None) -> None:
    """Raise the error that ended a slice which ran in the caller."""
    if fatal:
        scan.annotate(fatal.error, fatal.location())
        raise fatal.error
