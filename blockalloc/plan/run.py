"""run_stage, the only loop over reports. Checkpoints, bad records and clean-up are here, for every sink."""

import contextlib
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from blockalloc.core.notices import Warner
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.io.scan import Scan
from blockalloc.runtime.coordinator.coordinator import Coordinator, Start
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Job
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import Sink, Stage
from blockalloc.steps.badrecords import BadRecordPolicy, Skipped
from blockalloc.steps.base import Step
from blockalloc.steps.counts import StepCounts, no_counts
from blockalloc.steps.tally import BadTally

if TYPE_CHECKING:
    from blockalloc.checkpoint.saving import Checkpoint


class JobState:
    """What the stages of one job share. As it is, it is for a job of one stage."""

    def __init__(self, checkpoint: "Checkpoint | None") -> None:
        self.checkpoint, self.warner, self.skipped = checkpoint, Warner(), Skipped()
        self.is_last = True  # these three are of the stage that is running
        self.follows_sort = False
        self.title: str | None = None

    def show_counts(self, stage: Stage, counts: StepCounts) -> None:
        """Take note of what the stage's steps have done so far."""
        if stage.settings.stats:
            stage.settings.stats.set_steps(counts.rows(stage.chain.steps if stage.chain else ()))


def run_alone(stage: Stage) -> Generator[Any, None, None]:
    """Run a job of one stage."""
    scan, chain, sink, settings = stage
    steps = chain.steps if chain else ()
    with BriefTraceback(), contextlib.closing(scan), open_checkpoint(scan, steps, sink, settings) as checkpoint:
        yield from run_stage(stage, JobState(checkpoint))


def run_stage(stage: Stage, job: JobState) -> Generator[Any, None, None]:
    """Run a stage, and yield whatever its sink gives. Closing the generator stops the workers."""
    scan, chain, sink, settings = stage
    steps, checkpoint = chain.steps if chain else (), job.checkpoint
    with contextlib.ExitStack() as cleanup:
        start, tally = _resume(stage, checkpoint) if checkpoint else (Start(Gaps(scan, scan.gaps())), BadTally())
        sink.open(stage, cleanup)

        coordinator = Coordinator(_job(stage), settings, start._replace(warner=job.warner, title=job.title))
        bad_records = BadRecordPolicy(scan, steps, settings.on_error, settings.max_bad, tally, job.skipped)
        bad_records.checks_beginning = not job.follows_sort  # which gathers like records, and so the bad ones
        counts, is_counted, committing = no_counts(steps).plus(start.counts), settings.stats or not job.is_last, False
        job.show_counts(stage, counts)
        try:
            with contextlib.closing(coordinator.reports()) as reports:
                for report in reports:
                    if report.bad:
                        bad_records.accept(report.bad, coordinator.first_undelivered)
                    elif settings.max_bad is not None and sink.publishes and not report.spans:
                        waiting = [held.bad for held in coordinator.held() if held.bad]
                        bad_records.look_ahead(waiting, coordinator.first_undelivered)
                    if is_counted and report.spans:
                        job.show_counts(stage, counts := counts.plus(report.counts))
                    committing = True
                    yield from sink.commit(report)
                    if checkpoint:
                        checkpoint.commit(report, coordinator.held)
                    committing = False
            if job.is_last:
                bad_records.warn()
            else:
                job.skipped = bad_records.skipped()
        except GeneratorExit:
            bad_records.warn()  # the consumer has seen enough, but not these
            raise
        except BaseException:
            if checkpoint and not committing:  # so that the sink's state and the gaps agree
                checkpoint.rescue(coordinator.held())
            raise
        if job.is_last:
            yield from _finish(stage, checkpoint, tally.count + job.skipped.records > 0)


def open_checkpoint(
    scan: Scan, steps: Sequence[Step], sink: Sink, settings: Settings, exchanges: str = ""
) -> "contextlib.AbstractContextManager[Checkpoint | None]":
    if not settings.checkpoint:
        return contextlib.nullcontext()
    from blockalloc.checkpoint.saving import Checkpoint

    if type(sink).snapshot is Sink.snapshot:
        raise TypeError(f"{type(sink).__name__} has no `snapshot` and `restore`, which `checkpoint` needs")
    return Checkpoint(scan, steps, sink, settings, exchanges)


def _finish(stage: Stage, checkpoint: "Checkpoint | None", skipped: bool) -> Generator[Any, None, None]:
    publishes, keeps = stage.sink.publishes, stage.settings.keep_checkpoint
    if checkpoint and publishes:
        checkpoint.save()
    elif checkpoint and keeps:
        checkpoint.keep(skipped)
    yield from stage.sink.finish(run_alone)
    if checkpoint and publishes and keeps:
        checkpoint.keep(skipped)


def _resume(stage: Stage, checkpoint: "Checkpoint") -> tuple[Start, BadTally]:
    """Copies of what the checkpoint holds, since it follows only what is committed."""
    checkpoint.begin(stage.scan, stage.chain, stage.sink)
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
