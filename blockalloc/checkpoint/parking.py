"""Reports that wait for their turn, in a form that a checkpoint can store: plain values, with no class of ours.

While one slow call holds an ordered output back, all the work behind it is in such reports, and may have been paid for.
"""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

from blockalloc.checkpoint.migrations import load_state
from blockalloc.core.errors import BlockallocError
from blockalloc.core.spans import Span
from blockalloc.runtime.messages import Report
from blockalloc.steps.counts import StepCounts
from blockalloc.steps.tally import BadTally, Rejected

_BYTES_PER_SECOND = 5e6  # results that came faster than this are cheaper to make again than to store again and again


def is_costly(held: list[Report]) -> bool:
    return (
        sum(report.result_bytes for report in held) <= sum(report.metrics.busy for report in held) * _BYTES_PER_SECOND
    )


def park(report: Report, results: list[Any]) -> tuple[Any, ...]:
    """`results` are the report's, as its sink stores them."""
    explained = [(*bad[:4], _dump_error(bad), *bad[5:]) for bad in report.bad.explained] if report.bad else []
    bad, counts = report.bad and report.bad.dump(), report.counts and tuple(report.counts)
    return tuple(report.spans[0]), results, report.seek_points, bad, explained, counts, report.begun


def unpark(stored: tuple[Any, ...], unpark_result: Callable[[Any], Any]) -> Report:
    span, results, seek_points, bad, explained, counts, begun = stored
    if tally := bad and BadTally.load(bad):
        tally.explained = [Rejected(*fields)._replace(error=_load_error(*fields[4])) for fields in explained]
    report = Report(0, [Span(*span)], tuple(map(unpark_result, results)), seek_points=seek_points)
    return report._replace(bad=tally, counts=counts and StepCounts(*counts), begun=begun)


def _dump_error(rejected: Rejected) -> tuple[bytes, str]:
    with contextlib.suppress(Exception):
        return pickle.dumps(rejected.error), rejected.cause()
    return b"", rejected.cause()


def _load_error(pickled: bytes, text: str) -> Any:
    with contextlib.suppress(Exception):
        return load_state(pickled, "")
    return BlockallocError(text)
