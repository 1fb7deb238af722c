"""When a job's progress is recorded, and whether a record is this job's."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from blockalloc.checkpoint import migrations, parking
from blockalloc.checkpoint.differences import STEPS, check_arguments, check_functions
from blockalloc.checkpoint.file import CheckpointFile
from blockalloc.checkpoint.fingerprint import fingerprint
from blockalloc.core.errors import CheckpointRefusedError
from blockalloc.core.machine import own_hash_seed
from blockalloc.core.pickling import dumps
from blockalloc.core.spans import Span
from blockalloc.io.scan import Scan
from blockalloc.io.staging.file import folder_made
from blockalloc.io.storage.places import Url
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Settings
from blockalloc.steps.base import Step
from blockalloc.steps.counts import StepCounts, no_counts
from blockalloc.steps.tally import BadTally

if TYPE_CHECKING:
    from blockalloc.checkpoint.remote import CheckpointObject
    from blockalloc.steps.chain import Chain

_SAVE_SECONDS = 0.5
_SAVING_SHARE = 0.1  # of the caller's time at most, however large the partial result grows


class Resumable(Protocol):
    """What a checkpoint needs of a sink. sinks/base.py says what each means."""

    operation: str
    functions: dict[str, Any]

    def snapshot(self) -> Any: ...
    def still_stands(self, state: Any) -> bool: ...
    def park(self, result: Any) -> Any: ...
    def unpark(self, stored: Any) -> Any: ...


class Checkpoint:
    """A job's progress, as found on disk and then as committed: what its finished stages left, and where the next is.

    Leaving its `with` without an error removes it, unless it is to be kept.
    """

    def __init__(self, scan: Scan, steps: Sequence[Step], sink: Resumable, settings: Settings, exchanges: str) -> None:
        """The job begins with `scan` and ends with `sink`. Its `exchanges` are compared even if functions are not."""
        assert settings.checkpoint
        path, key = settings.checkpoint, settings.checkpoint_key
        numbered = {f"{step.method} {number}": step for number, step in enumerate(steps, 1)}
        self._functions = sink.functions | {"init": settings.init} | scan.functions()
        self._functions |= {STEPS: " ".join(numbered)} if steps else {}
        for label, step in numbered.items():
            self._functions |= {label: step.function} | {f"{label}.{k}": v for k, v in step.arguments().items()}
        self._sink, self._keeps = sink, settings.keep_checkpoint
        self._sizes, self._skips = [step.size for step in steps], settings.on_error != "raise"
        self._header: dict[str, Any] = {
            "operation": sink.operation,
            **scan.signature(),
            "exchanges": exchanges,
            "key": None if key is None else repr(key),
            "functions": fingerprint(self._functions) if key is None else {},
            "hash_seed": own_hash_seed(),
        }
        self.earlier: Any = None  # what the finished stages left, in plain values
        self.spill: list[str] = []  # the folders of the job's runs
        self._found: tuple[dict[str, Any], Any, list[Any]] | None = None  # the header, state and parked reports
        with contextlib.ExitStack() as stack:
            self._file = _open(path, stack)
            self._stored = self._load()
            self._file.claim()
            self._cleanup = stack.pop_all()

    @property
    def is_complete(self) -> bool:
        """Whether the stage that it was left in has nothing more to read."""
        return self._found is not None and not self._found[0]["gaps"]

    def begin(self, scan: Scan, chain: "Chain | None", sink: Resumable) -> None:
        """Follow the next stage, from wherever it was left."""
        steps, found = chain.steps if chain else (), self._found
        self._scan, self._sink, self._found, self.resumed = scan, sink, None, found is not None
        self._waits = any(step.in_background for step in steps)
        self._unskipped_depths = 0 if chain and chain.skips else 1 + sum(step.drops for step in steps)
        self._held: list[Report] = []  # as they were last saved
        self._unsaved, self._next_save = False, time.monotonic() + _SAVE_SECONDS
        self.gaps, self.bad, self.counts = Gaps(scan, scan.gaps()), BadTally(), no_counts(steps)
        self.parked: list[Report] = []
        self.state: Any = None  # what the sink had made of the spans that are done
        if found:
            stored, self.state, parked = found
            seek_points = {(part, start): tuple(seek_point) for part, start, *seek_point in stored["entries"]}
            begun = {(part, offset): tuple(path) for part, offset, *path in stored["begun"]}
            self.gaps = Gaps(scan, scan.resume([Span(*gap) for gap in stored["gaps"]]), seek_points, begun)
            self.bad = BadTally.load(stored["bad"])
            self.counts = self.counts.plus(stored["counts"] and StepCounts(*stored["counts"]))
            self.parked = [parking.unpark(report, sink.unpark) for report in parked]

    def advance(self, earlier: Any) -> None:
        """Record that a stage is finished, and that the next has not begun."""
        self.earlier = earlier
        self._write({"gaps": None}, None, [])

    @property
    def hash_seed(self) -> int:
        """The one that the job's workers have had so far."""
        return int(self._header["hash_seed"])

    def commit(self, report: Report, held: Callable[[], list[Report]]) -> None:
        """Note a report that the sink has committed, and save if it is time. Those that are `held` come later."""
        self.gaps.fill(report)
        self.counts = self.counts.plus(report.counts)
        if report.bad:
            self.bad.merge(report.bad)
        elif report.spans:
            for depth in range(self._unskipped_depths):  # a later run may skip, and must not find it hopeless
                self.bad.note_good(depth, min(report.spans)[:2])
        self._unsaved = self._unsaved or bool(report.spans)
        if (began := time.monotonic()) >= self._next_save:
            self._save_if_changed(held())
            now = time.monotonic()
            self._next_save = now + max(_SAVE_SECONDS, (now - began) / _SAVING_SHARE)

    def rescue(self, held: list[Report]) -> None:
        """Save what can be saved, after an error that came between two commits."""
        with contextlib.suppress(Exception):
            self._unsaved |= self._forget_changing_values()
            self._save_if_changed(held)

    def keep(self, skipped: bool) -> None:
        """Record that the job is finished, so that the same call has nothing left to do."""
        self._forget_changing_values()
        self._header["finished"] = {"sizes": self._sizes, "skipped": skipped}
        self.save()

    def save(self, held: Sequence[Report] = ()) -> None:
        gaps = list(self._scan.spans_of(self.gaps.remaining()))
        seek_points = [[*gap, *seek_point] for gap, seek_point in self.gaps.seek_points.items()]
        begun = [[*position, *path] for position, path in self.gaps.begun.items()]
        progress = {"gaps": gaps, "entries": seek_points, "begun": begun, "bad": self.bad.dump(), "counts": self.counts}
        parked = [parking.park(report, list(map(self._sink.park, report.values()))) for report in held]
        self._write(progress, self._sink.snapshot(), parked)
        self._unsaved, self._held = False, list(held)

    def _write(self, progress: dict[str, Any], state: Any, parked: list[Any]) -> None:
        pickled = dumps((state, parked, self.earlier), by_name=True)
        self._file.save(self._header | progress | {"spill": self.spill}, pickled)
        self._stored = True

    def _save_if_changed(self, held: list[Report]) -> None:
        held = held if self._waits or parking.is_costly(held) else []
        if self._unsaved or len(held) != len(self._held):
            self.save(held)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        try:
            if kind is None and not self._keeps:
                self._file.remove()
        finally:
            self._cleanup.__exit__(kind, *details)

    def _load(self) -> bool:
        """Take up the stored progress, if there is any. It is refused unless it is this job's."""
        if (found := self._file.load()) is None:
            return False
        stored = migrations.upgrade_header(found[0], self._header)
        try:
            changing = self._compare(stored)
        except CheckpointRefusedError:
            if stored["finished"]:
                return False
            raise
        loaded = migrations.load_state(found[1], self._file.path)
        state, parked, earlier = migrations.upgrade_state(loaded, stored["version"])
        if stored["finished"] and not (self._would_give(**stored["finished"]) and self._sink.still_stands(state)):
            return False
        self._found = None if stored["gaps"] is None else (stored, state, parked)
        self.earlier, self.spill = earlier, stored["spill"]
        self._header["hash_seed"] = stored["hash_seed"]
        self._header["functions"] |= dict.fromkeys(changing)
        return True

    def _would_give(self, sizes: list[int | None], skipped: bool) -> bool:
        """Whether this call would give what a finished one did, which had such lists, and perhaps bad records."""
        return sizes == self._sizes and (self._skips or not skipped)

    def _compare(self, stored: dict[str, Any]) -> list[str]:
        """Raise unless that header is this job's. Returns the labels of the values that the scan itself changes."""
        ours, path = self._header, self._file.path
        check_arguments(path, stored, ours)
        if ours["key"] is not None:
            return []
        is_old = stored["version"] < 3  # it is compared the way that it was made
        digests = fingerprint(self._functions, lenient=True) if is_old else ours["functions"]
        check_functions(path, stored["functions"], digests, self._functions)
        return [label for label, digest in stored["functions"].items() if digest is None]

    def _forget_changing_values(self) -> bool:
        """Leave out of the fingerprint what the scan itself changed, such as a cache. True if the file needs that."""
        before = self._header["functions"]
        if before:
            now = fingerprint(self._functions)
            self._header["functions"] = {label: was if now.get(label) == was else None for label, was in before.items()}
        return self._stored and self._header["functions"] != before


def _open(path: str, stack: contextlib.ExitStack) -> "CheckpointFile | CheckpointObject":
    if isinstance(path, Url):
        from blockalloc.checkpoint.remote import CheckpointObject

        return stack.enter_context(contextlib.closing(CheckpointObject(path)))
    stack.enter_context(folder_made(os.path.dirname(path)))
    return stack.enter_context(contextlib.closing(CheckpointFile(path)))
