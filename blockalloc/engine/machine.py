"""What this machine gives this process."""

import contextlib
import os


def visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers(threads: bool) -> int:
    if threads:
        return visible_cpus()  # spare threads cost less than importing loky does
    import loky

    return int(loky.cpu_count())  # honours a container's CPU quota too


def resident_memory() -> int:
    """This process's."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except FileNotFoundError:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def total_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory() -> int:
    """Free or reclaimable memory, within a container's limit."""
    amounts = [total_memory()]
    with contextlib.suppress(OSError), open("/proc/meminfo") as lines:
        amounts += [int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:")]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(path) as limit:
            amounts.append(int(limit.read()))
    return min(amounts)
