"""Source.head. Its last stage has no workers and no reports, so that it reads and computes no more than it needs."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from blockalloc.core.notices import Warner
from blockalloc.io.scan import Scan
from blockalloc.plan.pipeline import Pipeline
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import Claims
from blockalloc.sinks.base import Sink
from blockalloc.steps.base import Step
from blockalloc.steps.chain import Chain
from blockalloc.steps.inline import run_inline


def head(pipeline: Pipeline, count: int, settings: Settings) -> list[Any]:
    steps = tuple(_without_needless_exchanges(pipeline.steps))
    cuts = [index for index, step in enumerate(steps) if step.ends_stage]
    scan = pipeline.scan(settings, ordered=not cuts)
    if not (cuts and count):
        return _first_records(scan, Chain(steps), count)
    from blockalloc.plan.stages import Plan, last_stage

    most = 0 if any(step.drops for step in steps[cuts[-1] :]) else count
    plan = Plan(scan, pipeline.format, steps, Sink(list, Flow()), settings, pipeline.inputs, most, ends_in_caller=True)
    with last_stage(plan) as (stage, _):
        return _first_records(stage.scan, stage.chain or Chain(), count)


def _without_needless_exchanges(steps: tuple[Step, ...]) -> Iterator[Step]:
    """Behind the last exchange that moves records, `unique` can be a filter, so long as they come to it in order."""
    for index, step in enumerate(steps):
        is_last = all(hasattr(later, "as_filter") for later in steps[index:] if later.ends_stage)
        in_order = not any(other.reads_ahead for other in steps)
        yield step.as_filter() if step.ends_stage and is_last and in_order else step  # type: ignore[attr-defined]


def _first_records(scan: Scan, chain: Chain, count: int) -> list[Any]:
    records: list[Any] = []
    with contextlib.closing(scan), contextlib.closing(BatchReader(scan, None, Flow(backpressure=True))) as batches:
        for _, _, batch, _ in run_inline(scan, chain, _read(batches), lambda: count - len(records)) if count else ():
            records.extend(itertools.islice(batch or (), count - len(records)))
            if len(records) == count:
                break
        Warner().warn(scan.notices() | batches.notices)
    return records


def _read(batches: BatchReader) -> Iterator[tuple[int, Any]]:
    for span in batches.scan.spans_of(batches.scan.gaps()):
        batches.follow(Claims(batches.scan, [span]), {})
        while batches.advance():
            if (batch := batches.read()) is not None:
                yield span.part, batch
                batches.sizer.observe(batches.scan.size_of(batch), 0.01, 0)
