"""run_stage, the only loop over reports. Checkpoints, bad records and clean-up are here, for every sink."""

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.runtime.coordinator.coordinator import Coordinator, Start
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Job
from blockalloc.sinks.base import Sink, Stage
from blockalloc.steps.badrecords import BadRecordPolicy
from blockalloc.steps.counts import no_counts
from blockalloc.steps.tally import BadTally

if TYPE_CHECKING:
    from blockalloc.checkpoint.saving import Checkpoint


def run_stage(stage: Stage) -> Generator[Any, None, None]:
    """Run a stage, and yield whatever its sink gives. Closing the generator stops the workers."""
    scan, chain, sink, settings = stage
    steps = chain.steps if chain else ()
    with BriefTraceback(), contextlib.ExitStack() as cleanup:
        cleanup.callback(scan.close)
        checkpoint = cleanup.enter_context(_open_checkpoint(stage)) if settings.checkpoint else None
        start, tally = _resume(stage, checkpoint) if checkpoint else (Start(Gaps(scan, scan.gaps())), BadTally())
        sink.open(stage, cleanup)

        coordinator, counts = Coordinator(_job(stage), settings, start), no_counts(steps).plus(start.counts)
        bad_records, committing = BadRecordPolicy(scan, steps, settings.on_error, settings.max_bad, tally), False
        if settings.stats:
            settings.stats.set_steps(counts.rows(steps))
        try:
            with contextlib.closing(coordinator.reports()) as reports:
                for report in reports:
                    if report.bad:
                        bad_records.accept(report.bad, coordinator.first_undelivered)
                    if settings.stats and report.counts:
                        settings.stats.set_steps((counts := counts.plus(report.counts)).rows(steps))
                    committing = True
                    yield from sink.commit(report)
                    if checkpoint:
                        checkpoint.commit(report, coordinator.held)
                    committing = False
            bad_records.warn()
        except GeneratorExit:
            bad_records.warn()  # the consumer has seen enough, but not these
            raise
        except BaseException:
            if checkpoint and not committing:  # so that the sink's state and the gaps agree
                checkpoint.rescue(coordinator.held())
            raise
        yield from _finish(stage, checkpoint)


def _finish(stage: Stage, checkpoint: "Checkpoint | None") -> Generator[Any, None, None]:
    publishes, keeps = stage.sink.publishes, stage.settings.keep_checkpoint
    if checkpoint and (publishes or keeps):
        (checkpoint.save if publishes else checkpoint.keep)()
    yield from stage.sink.finish(run_stage)
    if checkpoint and publishes and keeps:
        checkpoint.keep()


def _open_checkpoint(stage: Stage) -> "Checkpoint":
    from blockalloc.checkpoint.saving import Checkpoint

    if type(stage.sink).snapshot is Sink.snapshot:
        raise TypeError(f"{type(stage.sink).__name__} has no `snapshot` and `restore`, which `checkpoint` needs")
    return Checkpoint(*stage)


def _resume(stage: Stage, checkpoint: "Checkpoint") -> tuple[Start, BadTally]:
    """Copies of what the checkpoint holds, since it follows only what is committed."""
    gaps = Gaps(stage.scan, checkpoint.gaps.remaining(), checkpoint.gaps.seek_points, checkpoint.gaps.begun)
    (tally := BadTally()).merge(checkpoint.bad)
    if checkpoint.resumed:
        stage.sink.restore(checkpoint.state, gaps.done)
    return Start(gaps, checkpoint.hash_seed, tally.deepest_good(), checkpoint.counts, checkpoint.parked), tally


def _job(stage: Stage) -> Job:
    scan, chain, sink, settings = stage
    reporting = bool(settings.progress), bool(settings.stats)
    options = settings.init, settings.batch_bytes, *reporting, settings.worker_memory, settings.timeout
    return Job(scan, chain, sink.function, sink.writer, sink.flow, *options)
