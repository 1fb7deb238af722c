"""The carriers of a scan. Each runs Scanners somewhere and brings their messages back; none decides anything."""

from blockalloc.engine.crews.base import Crew
from blockalloc.engine.crews.local import InlineCrew, ThreadCrew
from blockalloc.engine.machine import default_workers
from blockalloc.engine.options import Settings
from blockalloc.engine.route import count_blocks
from blockalloc.engine.task import Job
from blockalloc.formats.plan import Plan, Span

__all__ = ["Crew", "crew_size", "hire"]


def crew_size(plan: Plan, gaps: list[Span], settings: Settings) -> int:
    if settings.client is not None:
        return max(1, int(sum(settings.client.nthreads().values())))
    if settings.workers is not None:
        return max(1, settings.workers)
    return min(default_workers(settings.threads), sum(count_blocks(plan, gap) for gap in gaps))


def hire(job: Job, size: int, settings: Settings) -> Crew:
    if settings.client is not None:
        from blockalloc.engine.crews.cluster import ClusterCrew

        return ClusterCrew(job, size, settings.client)
    if settings.workers == 0:
        return InlineCrew(job, size)
    if settings.threads:
        return ThreadCrew(job, size)
    from blockalloc.engine.crews.processes import ProcessCrew

    return ProcessCrew(job, size)
