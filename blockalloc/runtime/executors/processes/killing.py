"""Killing a worker together with the processes that its function started.

A process group of its own would take the worker out of reach of Ctrl-Z, and miss a child that leaves the group.
"""

import contextlib
import os
import signal

from blockalloc.core.machine import system_file


def kill_tree(root: int) -> None:
    """Kill a process and its descendants. Each is stopped before its children are sought, so it can start no more."""
    tree, found = set[int](), {root}
    while found:
        _signal_all(found, signal.SIGSTOP)
        tree |= found
        found = _children_of(found) - tree
    _signal_all(tree, signal.SIGKILL)


def _signal_all(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _children_of(parents: set[int]) -> set[int]:
    pids = map(int, filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()))
    stats = ((pid, system_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()) for pid in pids)  # state, parent, ...
    return {pid for pid, fields in stats if len(fields) > 1 and int(fields[1]) in parents}
