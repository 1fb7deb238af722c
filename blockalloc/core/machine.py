"""What this machine gives this process, within the limits of its cgroup and of every cgroup above that."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator

_CGROUPS, _MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"
_QUOTA_SECONDS = 1.0  # for which the CPU quota is remembered, since each scan asks several times
_RANDOM_SEED = int.from_bytes(os.urandom(4)) or 1

_quota = 0, -math.inf  # CPUs, and when that was read


def usable_cpus() -> int:
    global _quota
    if time.monotonic() - _quota[1] > _QUOTA_SECONDS:
        _quota = min(_cpu_quotas(), default=1 << 30), time.monotonic()
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, _quota[0])


def default_workers() -> int:
    limit = os.environ.get("LOKY_MAX_CPU_COUNT", "")  # as joblib's users set it
    return min(usable_cpus(), max(1, int(limit)) if limit.isdecimal() else 1 << 30)


def own_hash_seed() -> int:
    """The hash seed for this process's workers: the one that it was given itself, or else a fixed random one."""
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
    return int(given) if given.isdecimal() and int(given) < 1 << 32 else _RANDOM_SEED


def resident_memory() -> int:
    """The bytes of memory that are this process's own: not its libraries, and not what it shares."""
    if pages := _numbers("/proc/self/statm"):  # in all, resident, shared, ...
        return (pages[1] - pages[2]) * os.sysconf("SC_PAGE_SIZE")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """The bytes of memory that are free or reclaimable, or a cgroup's limit if that is less."""
    amounts = [total_memory()]
    if available := system_field("/proc/meminfo", b"MemAvailable:"):
        amounts.append(int(available.split()[0]) << 10)
    for folder, unified in _cgroups("memory"):
        for name in ("memory.max", "memory.high") if unified else ("memory.limit_in_bytes",):
            amounts += _numbers(f"{folder}/{name}")
    return min(amounts)


def _cpu_quotas() -> Iterator[int]:
    for folder, unified in _cgroups("cpu"):
        names = ["cpu.max"] if unified else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        numbers = [number for name in names for number in _numbers(f"{folder}/{name}")]
        if len(numbers) == 2 and min(numbers) > 0:
            yield math.ceil(numbers[0] / numbers[1])


def _cgroups(controller: str) -> Iterator[tuple[str, bool]]:
    """The folders of this process's cgroup and of those above it, each with whether it is of version 2."""
    with contextlib.suppress(OSError, ValueError), open(_MEMBERSHIP, "rb") as lines:
        for _, controllers, path in [os.fsdecode(line).rstrip("\n").split(":", 2) for line in lines]:
            if not controllers or controller in controllers.split(","):
                root, names = f"{_CGROUPS}/{controller}" if controllers else _CGROUPS, path.strip("/").split("/")
                # Its mount may begin at any of these, if the container has no cgroup namespace.
                top = next((n for n in range(len(names)) if os.path.isdir("/".join([root, *names[n:]]))), 0)
                for depth in range(top, len(names) + 1):
                    yield "/".join([root, *names[top:depth]]), not controllers


def _numbers(path: str) -> list[int]:
    """The numbers in a system file. A limit that is missing or `max` gives none."""
    try:
        return list(map(int, system_file(path).split()))
    except ValueError:
        return []


def system_file(path: str) -> bytes:
    """The first page of a file in /proc or /sys; empty if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""


def system_field(path: str, label: bytes) -> bytes:
    """The rest of the line after `label` in a system file; empty if there is none."""
    return system_file(path).partition(label)[2].partition(b"\n")[0]
