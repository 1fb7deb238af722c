"""run_stage, the only loop over reports. Checkpoints, bad records and clean-up are here, for every sink."""

import contextlib
from collections.abc import Generator
from typing import Any

from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.runtime.coordinator.coordinator import Coordinator
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Job
from blockalloc.sinks.base import Stage
from blockalloc.steps.badrecords import BadRecordPolicy
from blockalloc.steps.tally import BadTally


def run_stage(stage: Stage) -> Generator[Any, None, None]:
    """Run a stage, and yield whatever its sink gives. Closing the generator stops the workers."""
    scan, chain, sink, settings = stage
    with BriefTraceback(), contextlib.ExitStack() as cleanup:
        cleanup.callback(scan.close)
        gaps, tally, checkpoint = Gaps(scan, scan.gaps()), BadTally(), None
        if settings.checkpoint:
            from blockalloc.checkpoint.saving import Checkpoint

            checkpoint = cleanup.enter_context(Checkpoint(scan, chain, settings, sink.operation, sink.functions))
            gaps = Gaps(scan, checkpoint.gaps.remaining(), checkpoint.gaps.seek_points)
            tally.merge(checkpoint.bad)
            if checkpoint.resumed:
                sink.restore(checkpoint.state, gaps.done)
        sink.open(stage, cleanup)

        coordinator = Coordinator(_job(stage), settings, gaps, checkpoint.hash_seed if checkpoint else None)
        bad_records, committing = BadRecordPolicy(scan, settings.on_error, tally), False
        try:
            with contextlib.closing(coordinator.reports(tally.deepest_good())) as reports:
                for report in reports:
                    if report.bad:
                        bad_records.accept(report.bad, coordinator.first_undelivered)
                    committing = True
                    yield from sink.commit(report)
                    if checkpoint:
                        checkpoint.commit(report, sink.snapshot)
                    committing = False
            bad_records.warn()
        except GeneratorExit:
            bad_records.warn()  # the consumer has seen enough, but not these
            raise
        except BaseException:
            if checkpoint and not committing:  # so that the sink's state and the gaps agree
                checkpoint.rescue(sink.snapshot)
            raise

        if checkpoint and sink.publishes:
            checkpoint.save(sink.snapshot())
        yield from sink.finish(run_stage)


def _job(stage: Stage) -> Job:
    scan, chain, sink, settings = stage
    options = settings.init, settings.batch_bytes, bool(settings.progress), bool(settings.stats), settings.worker_memory
    return Job(scan, chain, sink.function, sink.writer, sink.flow, *options)
