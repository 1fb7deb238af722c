"""A chain with exchanges, cut into stages. Each exchange is the sink of one, and the scan of the next.

Between those two there may be passes that merge its lanes, or find its repeats. All are run by run_stage.
"""

import contextlib
import errno
import functools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from blockalloc.checkpoint.file import names_spill
from blockalloc.checkpoint.saving import Checkpoint
from blockalloc.core.errors import CheckpointRefusedError
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.formats.base import Format
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.scan import Scan
from blockalloc.io.spill.folder import SpillFolders
from blockalloc.io.spill.runs import check_runs
from blockalloc.plan.chains import chain_for
from blockalloc.plan.display import JobProgress, LaterRecorder
from blockalloc.plan.run import JobState, open_checkpoint, run_stage
from blockalloc.runtime.executors.cluster import check_workers_see
from blockalloc.runtime.executors.transport import dump_job
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import Sink, Stage
from blockalloc.sinks.exchange.aggregate import Aggregate
from blockalloc.sinks.exchange.operations import Exchange
from blockalloc.sinks.exchange.room import Room
from blockalloc.sinks.exchange.selection import Selection
from blockalloc.sinks.exchange.sink import RunSink
from blockalloc.sinks.exchange.spilled import Spilled
from blockalloc.sinks.exchange.writers import EntryPlan, RunWriter
from blockalloc.steps.badrecords import Skipped
from blockalloc.steps.base import Step
from blockalloc.steps.chain import Chain
from blockalloc.steps.counts import StepCounts, StepStats


class Plan(NamedTuple):
    """A job that has exchanges."""

    first: Scan
    format: Format
    steps: tuple[Step, ...]
    sink: Sink
    settings: Settings
    inputs: Inputs
    most: int = 0  # of the last exchange's records, only so many are wanted; 0 is all
    ends_in_caller: bool = False  # its last stage has no workers

    def exchanges(self) -> list[Exchange]:
        return [step for step in self.steps if isinstance(step, Exchange)]

    def steps_of(self, number: int) -> tuple[Step, ...]:
        """The user's steps between that many exchanges and the next."""
        cuts = [-1, *(index for index, step in enumerate(self.steps) if step.ends_stage), len(self.steps)]
        return self.steps[cuts[number] + 1 : cuts[number + 1]]

    def reads_twice(self) -> bool:
        """Whether the first exchange only picks records of the input, which cost less to read again than to spill."""
        is_repeatable = self.first.size_is_known and not self.format.functions()
        return is_repeatable and not self.steps_of(0) and self.exchanges()[0].deduplicates

    def entries_for(self, number: int) -> EntryPlan:
        exchanges, steps = self.exchanges(), self.steps_of(number)
        before = [*exchanges[:number], *(step for earlier in range(number + 1) for step in self.steps_of(earlier))]
        is_immutable = self.format.verbatim  # a filter may change a dict
        seed, shuffles = exchanges[number].seed, sum(earlier.seed is not None for earlier in exchanges[:number])
        return EntryPlan(
            seed=None if seed is None else hex(seed) + "+" * shuffles,  # so that one seed twice gives two orders
            deduplicates=exchanges[number].deduplicates,
            notes_tags=exchanges[number].method == "sort",
            keeps_records=not (number == 0 and self.reads_twice()),
            as_read=all(not step.changes and (is_immutable or step.ends_stage) for step in before),
            is_traced=number > self.reads_twice(),
            by_origin=all(exchange.deduplicates for exchange in exchanges[:number]),
            expands=any(step.expands for step in steps),
            most=self.most * (number == len(exchanges) - 1),
        )

    def describe(self) -> str:
        """For a checkpoint: what decides the form of the runs."""
        calls = [exchange.call() for exchange in self.exchanges()]
        return " and ".join([calls[0] + " of the input itself" * self.reads_twice(), *calls[1:]])


def run_stages(plan: Plan) -> Generator[Any, None, None]:
    """Run a job, and yield whatever its sink gives."""
    with last_stage(plan) as (stage, job):
        yield from run_stage(stage, job)


@contextlib.contextmanager
def last_stage(plan: Plan) -> Iterator[tuple[Stage, JobState]]:
    """Run every stage but the last, and keep their runs while the block reads them."""
    settings = plan.settings
    options_for = functools.partial(plan.inputs.options_for, given=settings.storage_options)
    folders, finished = SpillFolders(settings.spill, settings.checkpoint, names_spill, options_for), False
    with BriefTraceback(), contextlib.closing(plan.first), contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: folders.close(finished))  # after the checkpoint has gone, which counts on them
        try:
            with open_checkpoint(plan.first, plan.steps, plan.sink, settings, plan.describe()) as checkpoint:
                job = _Stages(plan, checkpoint, folders)
                job.run_exchanges()
                yield job.next_stage(), job
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and "`spill`" not in str(error):
                error.add_note(f"This job also spills to {folders.parent}; `spill` can name a folder on another disk")
            raise
        finished = True


class _Stages(JobState):
    """Where a job stands among its stages."""

    def __init__(self, plan: Plan, checkpoint: Checkpoint | None, folders: SpillFolders) -> None:
        super().__init__(checkpoint)
        self._plan, self._exchanges = plan, plan.exchanges()
        self._room = Room(plan.settings, folders, plan.sink.flow.backpressure and not plan.sink.publishes)
        self._passed = 0  # exchanges that have all their input
        self._spilled: Spilled | None = None  # by the last of those
        self._rows: list[StepStats] = []  # up to it
        self._spilled_bytes = 0  # by all finished stages
        self._latest_rows: list[StepStats] = []  # with those of the stage that is running
        if checkpoint and checkpoint.earlier:
            self._load(checkpoint.earlier)
        folders.open(checkpoint.spill if checkpoint else [])
        if plan.settings.client is not None:
            check_workers_see(plan.settings.client, folders.folders[-1], "spill")
        if checkpoint:
            checkpoint.spill = folders.stored()
            if self._spilled and not checkpoint.is_complete:
                check_runs(folders.folders, self._spilled.runs())

        self._aggregates = isinstance(self._exchanges[-1], Aggregate)
        self._shown_stages = len(self._exchanges) + (not self._aggregates)
        stats, progress = plan.settings.stats, plan.settings.progress
        self._progress = JobProgress(progress, plan.first, self._shown_stages) if callable(progress) else None
        if stats:
            stats.begin(plan.first.sizes(), plan.first.stored_unit, 0)

    def run_exchanges(self) -> None:
        if not self._is_at_last():
            self._plan.sink.check(self._plan.first)
            self._check_functions()
        while not self._is_at_last():
            stage = self.next_stage()
            for _ in run_stage(stage, self):
                pass
            self._conclude(stage)

    def next_stage(self) -> Stage:
        plan, number, spilled = self._plan, self._passed, self._spilled
        self.is_last, sink = self._is_at_last(), plan.sink
        self.follows_sort = any(exchange.method == "sort" for exchange in self._exchanges[:number])
        if spilled and not spilled.is_ready:
            name = self._exchanges[number - 1].name
            self.title = f"{name}: {'merging runs' if spilled.merges else 'finding repeats'}"
            scan, sink = spilled.next_pass(plan.first, name, self._room)
            return Stage(scan, None, sink, self._own_settings())
        if spilled and isinstance(aggregate := self._exchanges[number - 1], Aggregate):
            merge = spilled.merge(aggregate, self._room)
            return Stage(aggregate.scan(plan.first, merge), None, sink, self._own_settings())

        exchange, steps = None if self.is_last else self._exchanges[number], plan.steps_of(number)
        self.title = f"{number + 1}/{self._shown_stages} {exchange.name if exchange else 'output'}"
        if isinstance(exchange, Aggregate):
            sink, self.title = exchange.sink(self._room), self.title if number else None
        elif exchange:
            steps += exchange.key_steps()
            sink = RunSink(self._room, functools.partial(RunWriter, plan.entries_for(number)), plan.sink.by_input)
        calls_user = bool(steps) or isinstance(exchange, Aggregate) or (self.is_last and sink.needs_records)
        settings = self._users_settings(calls_user)
        if spilled is None:
            first = chain_for(steps, plan.format, settings, by_record=not isinstance(exchange, Aggregate))
            return Stage(plan.first, first and first._replace(parses=calls_user), sink, settings)
        chain = chain_for(steps, plan.format, settings, by_record=True) or Chain()
        chain = chain._replace(follows_exchange=True, parses=bool(steps) or sink.needs_records)
        if number == 1 and plan.reads_twice():
            selection = Selection(self._room.folders.folders, spilled.lanes)
            return Stage(plan.first, chain._replace(selection=selection), sink, settings)
        by_input, by_name = self.is_last and sink.by_input, getattr(plan.format, "dicts", False)
        records = spilled.records(plan.first, self._exchanges[number - 1], self._room, by_input, by_name)
        return Stage(records, chain, sink, settings)

    def show_counts(self, stage: Stage, counts: StepCounts) -> None:
        rows = self._rows
        if stage.chain:
            own = counts.rows(stage.chain.steps)
            if rows:  # an exchange gives what the next stage takes
                rows = [*rows[:-1], rows[-1]._replace(records_out=own[0].records_in if own else counts.given)]
            if not (self.is_last or isinstance(exchange := self._exchanges[self._passed], Aggregate)):
                row = own.pop() if exchange.key_steps() else StepStats(exchange.name, counts.given, 0, 0, 0.0)
                own.append(row._replace(records_out=0))
            rows = [*rows, *own]
        self._latest_rows = rows
        if stats := stage.settings.stats:
            later = self._plan.steps[len(rows) : len(self._plan.steps) - self._aggregates]
            stats.set_steps([*rows, *(StepStats(step.name, 0, 0, 0, 0.0) for step in later)])
            stats.set_spilled(self._spilled_bytes + (stage.sink.stored_bytes if isinstance(stage.sink, RunSink) else 0))

    def _check_functions(self) -> None:
        """Refuse now what could not be sent to the workers of a later stage."""
        plan = self._plan
        if not (plan.settings.in_caller or plan.ends_in_caller):
            dump_job((plan.steps[len(plan.steps_of(0)) + 1 :], plan.sink.function))

    def _is_at_last(self) -> bool:
        return self._passed == len(self._exchanges) and self._spilled is not None and self._spilled.is_ready

    def _conclude(self, stage: Stage) -> None:
        scan: Any = stage.scan
        sink = stage.sink
        assert isinstance(sink, RunSink)
        if self._spilled and not self._spilled.is_ready:
            self._spilled = self._spilled.after_pass(scan, sink, self._room)
        else:
            self._spilled = Spilled.written(sink, self._exchanges[self._passed], self._room, self._spilled)
            self._passed += 1
        self._rows, self._spilled_bytes = self._latest_rows, self._spilled_bytes + sink.stored_bytes
        with self._room.folders.keeping_only({run.file for run in self._spilled.runs()}):
            if self.checkpoint:
                sink.sync()
                self.checkpoint.advance(self._dump(self._spilled))

    def _users_settings(self, calls_user: bool) -> Settings:
        settings, number = self._plan.settings, self._passed
        return settings._replace(
            init=settings.init if calls_user else None,
            sync=settings.sync if number == 0 else False,
            progress=self._progress.of_stage(number) if self._progress else settings.progress,
            stats=settings.stats and LaterRecorder(settings.stats, counts_bytes=number == 0),
        )

    def _own_settings(self) -> Settings:
        """For a stage that has no steps of the user's."""
        given = self._plan.settings
        settings = Settings(given.workers, given.threads, steal=False, sync=False, retries=given.retries)
        return settings._replace(
            progress=given.progress is True and not self.is_last,
            stats=(given.stats and not self._aggregates and LaterRecorder(given.stats, counts_bytes=False)) or None,
            checkpoint=given.checkpoint,
            client=given.client,
        )

    def _dump(self, spilled: Spilled) -> dict[str, Any]:
        counts = {"rows": list(map(tuple, self._rows)), "skipped": tuple(self.skipped), "bytes": self._spilled_bytes}
        return {"passed": self._passed, "steps": self._finished_steps(), "spilled": spilled.dump(), **counts}

    def _finished_steps(self) -> list[list[str]]:
        return [[step.method for step in self._plan.steps_of(number)] for number in range(self._passed)]

    def _load(self, stored: dict[str, Any]) -> None:
        self._passed, self._spilled_bytes = stored["passed"], stored["bytes"]
        if stored["steps"] != self._finished_steps():
            raise CheckpointRefusedError(
                f"the checkpoint {self._plan.settings.checkpoint} has finished all that comes before "
                f"{self._exchanges[self._passed - 1].method}(), so a step that is added or removed there would have "
                "no effect; make that change after it, or delete the checkpoint to start again"
            )
        self._spilled = Spilled.load(stored["spilled"])
        self._rows, self.skipped = [StepStats(*row) for row in stored["rows"]], Skipped(*stored["skipped"])
