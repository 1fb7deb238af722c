"""The options of a scan: as editors see them, and once checked."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict

from blockalloc.allocator.schedule import Schedule, check_schedule, is_static
from blockalloc.engine.stats import ScanStats
from blockalloc.errors import check_callable, check_int


class ShareOptions(TypedDict, total=False):
    batch_bytes: int | None
    schedule: Schedule | None
    steal: bool
    sync: bool | None


class LocalOptions(ShareOptions, total=False):
    workers: int | None
    threads: bool
    init: Callable[[], object] | None
    progress: bool | Callable[[int, Any], object]
    retries: int
    stats: ScanStats | None


class MapOptions(LocalOptions, total=False):
    client: Any


class WriteOptions(LocalOptions, total=False):
    checkpoint: str | os.PathLike[str] | None
    checkpoint_key: str | int | bytes | None


class ReduceOptions(MapOptions, WriteOptions, total=False):
    pass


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
    return settings


def _check_value(name: str, value: Any) -> Any:
    def require(valid: bool, expected: str) -> None:
        if not valid:
            raise TypeError(f"{name} must be {expected}, not {value!r}")

    match name:
        case "workers" | "retries":
            return check_int(name, value, 0)
        case "batch_bytes":
            return check_int(name, value, 1)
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
        case "stats":
            require(isinstance(value, ScanStats), "a ScanStats()")
        case "client":
            require(hasattr(value, "submit") and hasattr(value, "nthreads"), "a dask.distributed Client")
            if value.asynchronous or value.status == "closed":
                raise ValueError("client must be open and not asynchronous, since a scan blocks; pass a new Client")
    return value
