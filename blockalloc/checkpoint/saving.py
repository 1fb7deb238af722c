"""When a scan is recorded, and whether a record is this scan's."""

import contextlib
import io
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from blockalloc.checkpoint.base import Checkpoint
from blockalloc.checkpoint.differences import check_arguments, check_functions
from blockalloc.checkpoint.file import CheckpointFile
from blockalloc.checkpoint.fingerprint import fingerprint
from blockalloc.core.machine import own_hash_seed
from blockalloc.core.spans import Span
from blockalloc.formats.filescan import FileScan
from blockalloc.io.staging.file import folder_made
from blockalloc.runtime.coordinator.driver import Start
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.messages import BadTally, Report, StageStart
from blockalloc.steps.badrecords import describe_error
from blockalloc.steps.base import Rejected

_SAVE_SECONDS = 1.0
_SAVING_SHARE = 0.1  # of the caller's time at most, however large the partial result grows


class SavedCheckpoint(Checkpoint):
    def __init__(self, path: str, key: object, scan: FileScan, operation: str, functions: dict[str, Any]) -> None:
        super().__init__(scan.gaps())
        self._scan = scan
        self._functions = functions
        self._header: dict[str, Any] = {
            "operation": operation,
            "format": scan.format.options + (f", a shard with the window {scan.window}" if scan.window else ""),
            "inputs": [[os.path.basename(file.path), file.size, file.mtime_ns, file.digest] for file in scan.files()],
            "key": None if key is None else repr(key),
            "functions": fingerprint(functions) if key is None else {},
            "hash_seed": own_hash_seed(),
        }
        with contextlib.ExitStack() as stack:
            stack.enter_context(folder_made(os.path.dirname(path)))
            self._file = stack.enter_context(contextlib.closing(CheckpointFile(path)))
            if stored := self._file.load():
                self._check_same_scan(stored[0])
                gaps = scan.resume([Span(*gap) for gap in stored[0]["gaps"]])
                seek_points = {
                    (part, start): tuple(seek_point) for part, start, *seek_point in stored[0].get("entries", ())
                }
                self._header["hash_seed"] = seed = stored[0].get("hash_seed", own_hash_seed())
                self.start = Start(gaps, seek_points, _load_tally(stored[0].get("bad")), seed)
                self.state = _unpickle(stored[1], path)
            self._remaining, self._bad = Gaps(scan, *self.start[:2]), BadTally()
            self._bad.merge(self.start.bad or BadTally())
            self._held = stack.pop_all()

    def follow(self, reports: Iterator[Report], snapshot: Callable[[], Any]) -> Iterator[Report]:
        chain = self._scan.chain
        stages = 1 + sum(step.filters for step in chain.steps) if chain else 1
        unsaved, next_save = False, time.monotonic() + _SAVE_SECONDS
        while True:
            try:
                report = next(reports)
            except StopIteration:
                break
            except BaseException:
                # The operation is between reports, so its state and the gaps agree.
                with contextlib.suppress(Exception):
                    if self._forget_changing_values() or unsaved:
                        self.record(snapshot())
                raise
            yield report
            self._remaining.fill(report)
            if report.bad:
                self._bad.merge(report.bad)
            elif report.spans and not (chain and chain.skips):  # a later run may skip, and must not find it hopeless
                first = min(report.spans)[:2]
                for stage in range(stages):
                    self._bad.note_good(stage, first)
            unsaved = unsaved or bool(report.spans)
            if unsaved and (began := time.monotonic()) >= next_save:
                self.record(snapshot())
                now = time.monotonic()
                unsaved, next_save = False, now + max(_SAVE_SECONDS, (now - began) / _SAVING_SHARE)

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        try:
            if kind is None:
                self._file.remove()
        finally:
            self._held.__exit__(kind, *details)

    def record(self, state: Any) -> None:
        gaps = list(self._scan.spans_of(self._remaining.remaining()))
        seek_points = [[*gap, *seek_point] for gap, seek_point in self._remaining.seek_points.items()]
        progress = {"gaps": gaps, "entries": seek_points, "bad": _dump_tally(self._bad)}
        self._file.save(self._header | progress, cloudpickle.dumps(state, 5))
        self.state = state

    def _forget_changing_values(self) -> bool:
        """Captured values that the scan itself changed, such as a cache, are no part of what the functions are."""
        before = self._header["functions"]
        if before:
            now = fingerprint(self._functions)
            self._header["functions"] = {label: was if now.get(label) == was else None for label, was in before.items()}
        return bool(self.state is not None and self._header["functions"] != before)

    def _check_same_scan(self, stored: dict[str, Any]) -> None:
        ours, path = self._header, self._file.path
        check_arguments(path, stored, ours)
        if ours["key"] is None:
            is_old = stored["version"] < 3  # it is compared the way that it was made
            digests = fingerprint(self._functions, lenient=True) if is_old else ours["functions"]
            check_functions(path, stored["functions"], digests, self._functions)
            ours["functions"] |= {label: None for label, digest in stored["functions"].items() if digest is None}


def _dump_tally(tally: BadTally) -> dict[str, Any]:
    unfiltered, *filtered = map(_dump_stage, tally.stages)
    return {"count": tally.count, **unfiltered, "filtered": filtered}


def _dump_stage(stage: StageStart) -> dict[str, Any]:
    bad = stage.first_bad
    first = bad and [*bad[:3], bad.data[:256].hex(), describe_error(bad.error)]
    return {"first": first, "first_good": stage.first_good, "leading": stage.leading}


def _load_tally(stored: dict[str, Any] | None) -> BadTally:
    tally = BadTally()
    if stored is None:  # from release 0.1, which skipped nothing
        tally.note_good(0, (0, 0))
    else:
        tally.count, tally.stages = stored["count"], list(map(_load_stage, [stored, *stored.get("filtered", ())]))
    return tally


def _load_stage(stored: dict[str, Any]) -> StageStart:
    stage = StageStart()
    stage.first_good, stage.leading = tuple(stored["first_good"]), list(map(tuple, stored["leading"]))
    if stored["first"]:
        part, offset, line, data, error = stored["first"]
        stage.first_bad = Rejected(part, offset, line, bytes.fromhex(data), error)
    return stage


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A partial result may hold one of our public names, pickled under the module that it had then."""
        if module.startswith("blockalloc.") and name.partition(".")[0] in sys.modules["blockalloc"].__all__:
            module = "blockalloc"
        return super().find_class(module, name)


def _unpickle(pickled: bytes, path: str) -> Any:
    try:
        return _Unpickler(io.BytesIO(pickled)).load()
    except Exception as error:
        error.add_note(f"while loading the partial result in the checkpoint {path}")
        raise
