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
    """For this process's workers: the seed that it was given itself, or else always the same random one."""
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
    return int(given) if given.isdecimal() and int(given) < 1 << 32 else _RANDOM_SEED


def resident_memory() -> int:
    """This process's own: not its libraries, and not what it shares."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = map(int, file.read(256).split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    except FileNotFoundError:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """Free or reclaimable."""
    amounts = [total_memory()]
    with contextlib.suppress(OSError), open("/proc/meminfo") as lines:
        amounts += [int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:")]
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
    """Each folder up to the root, and whether it is of version 2."""
    with contextlib.suppress(OSError, ValueError), open(_MEMBERSHIP, "rb") as lines:
        for _, controllers, path in [os.fsdecode(line).rstrip("\n").split(":", 2) for line in lines]:
            if not controllers or controller in controllers.split(","):
                root, names = f"{_CGROUPS}/{controller}" if controllers else _CGROUPS, path.strip("/").split("/")
                # Its mount may begin at any of these, if the container has no cgroup namespace.
                top = next((n for n in range(len(names)) if os.path.isdir("/".join([root, *names[n:]]))), 0)
                for depth in range(top, len(names) + 1):
                    yield "/".join([root, *names[top:depth]]), not controllers


def _numbers(path: str) -> list[int]:
    """Empty for a limit that is missing or `max`."""
    try:
        with open(path, "rb", buffering=0) as file:
            return list(map(int, file.read(256).split()))
    except (OSError, ValueError):
        return []
