"""Killing a worker together with the processes that its function started.

A process group of its own would take the worker out of reach of Ctrl-Z, and miss a child that leaves the group.
"""

import contextlib
import os
import signal


def kill_tree(root: int) -> None:
    """Each process is stopped before its children are looked for, so that it can start no more."""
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
    children = set()
    for name in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            if int(file.read(1024).rpartition(b")")[2].split()[1]) in parents:
                children.add(int(name))
    return children
