"""The options of a scan: as editors see them, and once checked."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from blockalloc.allocator.schedule import Schedule, check_schedule, is_static
from blockalloc.engine.badrecords import BadRecord, OnError
from blockalloc.engine.notices import warn_user
from blockalloc.engine.stats import ScanStats
from blockalloc.errors import check_callable, check_int
from blockalloc.inputs.urls import Secret


class ShareOptions(TypedDict, total=False):
    batch_bytes: int | None
    schedule: Schedule | None
    steal: bool
    sync: bool | None
    on_error: Literal["raise", "skip"] | Callable[[BadRecord], object]


class LocalOptions(ShareOptions, total=False):
    workers: int | None
    threads: bool
    init: Callable[[], object] | None
    progress: bool | Callable[[int, Any], object]
    retries: int
    stats: ScanStats | None
    timeout: float | None
    worker_memory: int | None


class MapOptions(LocalOptions, total=False):
    client: Any


class ReduceOptions(MapOptions, total=False):
    checkpoint: str | os.PathLike[str] | None
    checkpoint_key: str | int | bytes | None


class WriteOptions(ReduceOptions, total=False):
    storage_options: Mapping[str, Any] | None


class Settings(NamedTuple):
    workers: int | None = None
    threads: bool = False
    batch_bytes: int | None = None
    init: Callable[[], object] | None = None
    progress: bool | Callable[[int, Any], object] = False
    schedule: Schedule | None = None
    steal: bool = True
    sync: bool | None = None
    retries: int = 2
    checkpoint: str | None = None
    checkpoint_key: str | int | bytes | None = None
    stats: ScanStats | None = None
    client: Any = None
    on_error: OnError = "raise"
    timeout: float | None = None
    worker_memory: int | None = None
    storage_options: Mapping[str, Any] | None = None

    @property
    def in_caller(self) -> bool:
        return self.threads or self.workers == 0


_DEFAULTS = Settings()
_LOCAL_ONLY = ("workers", "threads", "steal", "sync", "retries")


def check_options(method: str, allowed: frozenset[str], options: Mapping[str, Any], ordered: bool = False) -> Settings:
    for name, value in options.items():
        if name not in Settings._fields:
            raise TypeError(f"{method}() has no option {name!r}; its options are {', '.join(sorted(allowed))}")
        if name not in allowed and value is not getattr(_DEFAULTS, name):
            raise ValueError(f"{method}() cannot use `{name}`; its options are {', '.join(sorted(allowed))}")
    given = {name: _check_value(name, value) for name, value in options.items() if value is not None}
    settings = Settings(**given)

    if settings.checkpoint_key is not None and settings.checkpoint is None:
        raise ValueError("checkpoint_key has no effect without checkpoint; pass a path for that too")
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
        if settings.timeout is not None:
            raise ValueError(
                f"`timeout` cannot be used with {carrier}, because only a worker process of our own can be killed; "
                "leave one of them out"
            )
        if settings.worker_memory is not None:
            warn_user(f"`worker_memory` has no effect with {carrier}: there is no worker to replace", RuntimeWarning)
            settings = settings._replace(worker_memory=None)
    return settings


def _check_value(name: str, value: Any) -> Any:
    def require(valid: bool, expected: str) -> None:
        if not valid:
            raise TypeError(f"{name} must be {expected}, not {value!r}")

    match name:
        case "workers" | "retries":
            return check_int(name, value, 0)
        case "batch_bytes" | "worker_memory":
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
        case "threads" | "steal" | "sync":
            require(isinstance(value, bool), "True or False")
        case "init":
            check_callable(name, value)
        case "progress":
            require(isinstance(value, bool) or callable(value), "True, False or a function of (done, total)")
        case "schedule":
            check_schedule(value)
        case "checkpoint":
            require(isinstance(value, str | bytes | os.PathLike), "a path")
            return os.path.realpath(os.fsdecode(value))
        case "checkpoint_key":
            require(isinstance(value, str | int | bytes), "a str, int or bytes")
        case "storage_options":
            if not isinstance(value, Mapping):
                raise TypeError(f"storage_options must be a dict, not {type(value).__name__}")
            return Secret(value)
        case "stats":
            require(isinstance(value, ScanStats), "a ScanStats()")
        case "client":
            require(hasattr(value, "submit") and hasattr(value, "nthreads"), "a dask.distributed Client")
            if value.asynchronous or value.status == "closed":
                raise ValueError("client must be open and not asynchronous, since a scan blocks; pass a new Client")
    return value
