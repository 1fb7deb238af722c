"""The caller's half of an exchange. It knows where the runs lie, and never reads one."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.core.pickling import CopiedClass
from blockalloc.io.spill.runs import Run, RunTarget, check_runs
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.base import Sink, Stage
from blockalloc.sinks.exchange.ranges import Heading, clash_error, note_records
from blockalloc.sinks.exchange.room import Room
from blockalloc.sinks.exchange.writers import Receipt, unchanged

_REPORT_SECONDS, _EARLY_SECONDS = 2.0, 0.5  # about what a death costs


class RunSink(Sink):
    """Collects a stage's runs. `writer` takes a RunTarget, and the size of a run."""

    def __init__(self, room: Room, writer: Callable[[RunTarget, int], SinkWriter], by_input: bool = False) -> None:
        """Only `by_input` are the headings of all inputs kept; else the first input that has each."""
        flow = Flow(report_seconds=_REPORT_SECONDS, early_seconds=_EARLY_SECONDS, output_sizes_batches=True)
        super().__init__(unchanged, flow)
        self._room, self._make_writer, self._by_input = room, writer, by_input
        self.runs: list[tuple[tuple[int, int], Run]] = []
        self.digests: list[Run] = []
        self.classes: dict[str, CopiedClass] = {}
        self.headings: dict[Heading, dict[int, int]] = {}
        self.stored_bytes = self.expected_bytes = 0
        self._first_of_tag: dict[int, bytes] = {}
        self._unsynced: set[tuple[int, str]] = set()

    def restore(self, state: dict[str, Any], complete: bool) -> None:
        self._add([(place, Run(*run)) for place, run in state["runs"]], [Run(*run) for run in state["digests"]])
        self.classes, self.headings, self._first_of_tag = state["classes"], state["headings"], state["tags"]
        check_runs(self._room.folders.folders, self.all_runs())

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        self._first, target = stage.scan.first, self._room.target(self.stored_bytes, self.expected_bytes)
        self.writer = functools.partial(self._make_writer, target, self._room.run_bytes)

    def commit(self, report: Report) -> Iterable[Any]:
        receipt: Receipt
        for receipt in report.values():
            self._add(receipt.runs, receipt.digests)
            self.classes |= receipt.classes
            for (heading, part), start in receipt.headings.items():
                parts = self.headings.setdefault(heading, {})
                parts[part] = min(start, parts.get(part, start))
                if not self._by_input and len(parts) > 1:
                    del parts[max(parts)]
            self._first_of_tag = receipt.first_of_tag | self._first_of_tag
            if len(self._first_of_tag) > 1:
                error = clash_error(*sorted(self._first_of_tag.items())[:2])
                note_records(self._first, error, vars(error).pop("_clash"))
                raise error
        return ()

    def snapshot(self) -> dict[str, Any]:
        self.sync()
        runs, digests = [(place, tuple(run)) for place, run in self.runs], list(map(tuple, self.digests))
        found = {"classes": self.classes, "headings": self.headings, "tags": self._first_of_tag}
        return {"runs": runs, "digests": digests, **found}

    def sync(self) -> None:
        """Make the runs durable, before a checkpoint names them."""
        self._room.folders.sync(self._unsynced)
        self._unsynced = set()

    def all_runs(self) -> list[Run]:
        return [*(run for _, run in self.runs), *self.digests]

    def _add(self, runs: list[tuple[tuple[int, int], Run]], digests: list[Run]) -> None:
        self.runs += runs
        self.digests += digests
        for run in (*(run for _, run in runs), *digests):
            self._unsynced.add(run.file)
            self.stored_bytes += run.stop - run.start
