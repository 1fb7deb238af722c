"""The options of a scan: as editors see them, and once checked."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from blockalloc.allocator.schedule import Schedule, check_schedule, is_static
from blockalloc.api.stats import ScanStats, StatsRecorder
from blockalloc.core.errors import check_callable, check_int, is_lazy
from blockalloc.core.notices import warn_user
from blockalloc.io.listing.inputs import Inputs, output_path
from blockalloc.io.urls import Secret, is_url
from blockalloc.runtime.settings import Settings
from blockalloc.steps.badrecords import BadRecord


class ShareOptions(TypedDict, total=False):
    on_error: Literal["raise", "skip"] | Callable[[BadRecord], object]
    """What a bad record does. "skip" leaves it out, and a function is also given it as a BadRecord."""
    batch_bytes: int | None
    """The most bytes for one call; a longer record still arrives whole. By default, batches are sized by their time."""
    schedule: Schedule | None
    """How many blocks a worker claims at a time. The default is tuned for files. Ordered scans refuse `static`."""
    steal: bool
    """Whether idle workers take over some of the others' work. False also keeps each compressed file to one worker."""
    sync: bool | None
    """Start where another scan of the same files has got to, and wrap round, so that both share one read of the disk.

    By default that is done for local input above a quarter of RAM, except CSV and `group`; never if order matters.
    """


class ScanOptions(ShareOptions, total=False):
    workers: int | None
    """By default, one for each usable CPU. 0 runs in the caller, so that a debugger works."""
    threads: bool
    """Threads instead of processes: for functions that release the GIL, and for free-threaded Python."""
    init: Callable[[], object] | None
    """Called once in each worker for each scan. What it returns is `batch.state`."""
    progress: bool | Callable[[int, Any], object]
    """True for a tqdm bar, or a function of `(done, total)` in stored bytes. A pipe's total is None until its end."""
    retries: int
    """How many times a batch or record whose worker died is tried again."""
    timeout: float | None
    """Seconds for one call of your function, after which its worker is killed. It needs worker processes,
    unless every step is an `async def`, whose call is cancelled.
    """
    worker_memory: int | None
    """Bytes. A worker that outgrows this is replaced between batches."""
    max_bad: int | None
    """The scan raises once more than this many records have been set aside."""
    spill: str | os.PathLike[str] | None
    """A folder or URL for the runs of `sort` and its kin. By default the checkpoint's, or else the temporary one."""
    stats: ScanStats | None
    """A ScanStats for the scan to fill."""
    client: Any
    """A dask.distributed Client, whose cluster runs the scan."""
    storage_options: Mapping[str, Any] | None
    """For fsspec, if the output, `spill` or `checkpoint` is a URL. By default, the source's."""


class MapOptions(ScanOptions, total=False):
    memory: int | None
    """Bytes for `sort` and its kin, in all workers together. By default, a quarter of what is available."""


class ReduceOptions(MapOptions, total=False):
    checkpoint: str | os.PathLike[str] | None
    """A file or URL in which progress is recorded, so that the same call carries on after a kill or an error."""
    checkpoint_key: str | int | bytes | None
    """Takes the place of comparing the functions, so that a job can resume after they have changed."""
    keep_checkpoint: bool
    """Keep it when the job is finished. The same call then returns at once, unless anything has changed since."""


_DEFAULTS = Settings()
_LOCAL_ONLY = ("workers", "threads", "steal", "sync", "retries")


def check_options(
    method: str,
    allowed: frozenset[str],
    options: Mapping[str, Any],
    ordered: bool = False,
    cancels: bool = False,
    keywords: Iterable[str] = (),
) -> Settings:
    """`cancels` says that every step is an `async def`, whose calls can be stopped in any process.

    `keywords` are the method's own, which a message lists with its options.
    """
    for name, value in options.items():
        if name == "concurrency":
            raise TypeError(f"`concurrency` is for a step, not {method}(): write .each(fn, concurrency={value!r})")
        if name not in Settings._fields:
            names = sorted(allowed.union(keywords))
            raise TypeError(f"{method}() has no option {name!r}; its options are {', '.join(names)}")
        if name not in allowed and value is not getattr(_DEFAULTS, name):
            raise ValueError(f"{method}() cannot use `{name}`; its options are {', '.join(sorted(allowed))}")
    given = {name: _check_value(name, value) for name, value in options.items() if value is not None}
    settings = Settings(**given)

    if settings.checkpoint_key is not None and settings.checkpoint is None:
        raise ValueError("checkpoint_key has no effect without checkpoint; pass a path for that too")
    if settings.keep_checkpoint and settings.checkpoint is None:
        raise ValueError("keep_checkpoint has no effect without checkpoint; pass a path for that too")
    if ordered and settings.sync:
        raise ValueError("sync=True may start in the middle, so the output cannot be ordered; pass ordered=False")
    if ordered and settings.schedule is not None and is_static(settings.schedule):
        raise ValueError("a static schedule would hold back all but one worker's ordered output; pass ordered=False")
    if settings.client is not None:
        for name in _LOCAL_ONLY:
            if name in given and given[name] is not False:
                raise ValueError(
                    f"`{name}` cannot be used with `client`, because Dask schedules the work; leave it out"
                )
    if settings.in_caller or settings.client is not None:
        carrier = "`client`" if settings.client is not None else "threads=True" if settings.threads else "workers=0"
        if settings.timeout is not None and not cancels:
            raise ValueError(
                f"`timeout` cannot be used with {carrier}, because only a worker process of our own can be killed; "
                "leave one of them out, or make every step an `async def`"
            )
        if settings.worker_memory is not None:
            warn_user(f"`worker_memory` has no effect with {carrier}: there is no worker to replace", RuntimeWarning)
            settings = settings._replace(worker_memory=None)
    return settings


def with_urls_opened(settings: Settings, inputs: Inputs) -> Settings:
    places: dict[str, Any] = {}
    for name in ("checkpoint", "spill"):
        if (place := getattr(settings, name)) and is_url(place):
            from blockalloc.io.storage.places import Url

            places[name] = Url.parse(name, place, inputs.options_for(place, settings.storage_options))
    return settings._replace(**places)


def _check_value(name: str, value: Any) -> Any:
    def require(valid: bool, expected: str) -> None:
        if not valid:
            raise TypeError(f"{name} must be {expected}, not {value!r}")

    match name:
        case "workers" | "retries" | "max_bad":
            return check_int(name, value, 0)
        case "batch_bytes" | "worker_memory" | "memory":
            return check_int(name, value, 1)
        case "timeout":
            require(isinstance(value, numbers.Real) and not isinstance(value, bool), "a number of seconds")
            if not value > 0:
                raise ValueError(f"timeout must be above 0 seconds, not {value!r}; None sets no limit")
            return None if math.isinf(value) else float(value)
        case "on_error":
            expected = "'raise', 'skip' or a function of a BadRecord"
            require(isinstance(value, str) or callable(value), expected)
            if isinstance(value, str) and value not in ("raise", "skip"):
                raise ValueError(f"on_error must be {expected}, not {value!r}")
            require(not is_lazy(value), "a plain function, since what an `async def` or a generator gives is never run")
        case "threads" | "steal" | "sync" | "keep_checkpoint":
            require(isinstance(value, bool), "True or False")
        case "init":
            check_callable(name, value)
        case "progress":
            require(isinstance(value, bool) or callable(value), "True, False or a function of (done, total)")
        case "schedule":
            check_schedule(value)
        case "checkpoint" | "spill":
            require(isinstance(value, str | bytes | os.PathLike), "a path")
            return path if is_url(path := output_path(value)) else os.path.realpath(path)
        case "checkpoint_key":
            require(isinstance(value, str | int | bytes), "a str, int or bytes")
        case "storage_options":
            if not isinstance(value, Mapping):
                raise TypeError(f"storage_options must be a dict, not {type(value).__name__}")
            return Secret(value)
        case "stats":
            require(isinstance(value, ScanStats), "a ScanStats()")
            return StatsRecorder(value)
        case "client":
            require(hasattr(value, "submit") and hasattr(value, "nthreads"), "a dask.distributed Client")
            if value.asynchronous or value.status == "closed":
                raise ValueError("client must be open and not asynchronous, since a scan blocks; pass a new Client")
    return value
