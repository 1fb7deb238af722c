"""Whether a scan has left traces in its worker, which the next scan could trip over."""

import builtins
import os
import signal
import sys
import sysconfig
import threading
import types
from collections import deque
from typing import Any

from blockalloc.engine.executors.ambient import capture_process, capture_settings
from blockalloc.engine.machine import resident_memory

_LEAKED_BYTES = 96 << 20  # since its functions were first loaded; less is what the allocator keeps, or libraries
_LEAKED_DESCRIPTORS = 16
_OUR_THREADS = ("blockalloc", "fsspecIO", "asyncio_")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGPIPE, signal.SIGCHLD, signal.SIGUSR1)
_CONTAINERS = (list, dict, set, deque, bytearray)
_COMPARED_ITEMS = 256
_DEPTH = 3
_NOT_THE_USERS = sys.stdlib_module_names | {"blockalloc"}


class Traces:
    """Made when the worker is new."""

    def __init__(self) -> None:
        self.module_files: list[str] = []  # of what has been imported since, and the caller has not been told of
        self._process = _process_state()
        self._descriptors = _count_descriptors()
        self._memory = 0
        self._known = set(sys.modules)
        self._own_modules: dict[str, object] = {}  # the user's, each with its state after its import

    def note_loaded(self) -> None:
        """A job's functions have been loaded, and none has been called."""
        if (imported := self._new_modules()) is not None or not self._memory:
            self._memory = resident_memory()
        for name in imported or ():
            self._own_modules[name] = _state(vars(sys.modules[name]), _DEPTH)

    def are_left(self) -> bool:
        """One of the user's modules that a call imported counts, since nobody knows how it began."""
        return bool(
            self._new_modules()
            or _process_state() != self._process
            or resident_memory() > self._memory + _LEAKED_BYTES
            or _count_descriptors() > self._descriptors + _LEAKED_DESCRIPTORS
            or any(not thread.name.startswith(_OUR_THREADS) for thread in threading.enumerate()[1:])
            or any(
                _state(getattr(sys.modules.get(name), "__dict__", None), _DEPTH) != state
                for name, state in self._own_modules.items()
            )
        )

    def _new_modules(self) -> list[str] | None:
        """The user's own among them; None if there are none of any kind."""
        if not (new := sys.modules.keys() - self._known):
            return None
        self._known |= new
        names = [name for name in new if name.partition(".")[0] not in _NOT_THE_USERS]
        found = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names}
        files = {name: file for name, file in found.items() if isinstance(file, str)}
        self.module_files += files.values()
        libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")) if files else ()
        return [name for name, file in files.items() if not (file.startswith(libraries) or "-packages/" in file)]


def _process_state() -> list[object]:
    return [
        capture_process(),
        capture_settings(),
        environment(),
        list(sys.path),
        dict(vars(builtins)),
        [sys.stdin, sys.stdout, sys.stderr, sys.gettrace(), sys.getprofile()],
        list(map(signal.getsignal, _SIGNALS)),
        signal.getitimer(signal.ITIMER_REAL),
    ]


def environment() -> dict[Any, Any]:
    """Undecoded, which is many times as fast."""
    return dict(getattr(os.environ, "_data", os.environ))


def _count_descriptors() -> int:
    try:
        return len(os.listdir("/proc/self/fd"))
    except OSError:
        return 0


def _state(value: Any, depth: int) -> object:
    """Equal as long as nothing near the surface is assigned, added or removed."""
    if isinstance(value, _CONTAINERS):
        if not depth or len(value) > _COMPARED_ITEMS * depth:
            return id(value), len(value)
        if isinstance(value, dict):
            items = list(value.items())
            return {key: _state(item, depth - 1) for key, item in items if type(key) is not str or key[:2] != "__"}
        return [_state(item, depth - 1) for item in value]
    kind = type(value)
    if kind in (int, float, str, bytes):
        return (value,) if value == value else None
    if kind.__name__ == "_lru_cache_wrapper":
        return value.cache_info().currsize
    if depth and kind is type and value.__module__ not in sys.stdlib_module_names:
        return _state(dict(vars(value)), depth - 1)
    if depth and (kind.__module__ not in sys.stdlib_module_names or kind is types.SimpleNamespace):
        return id(value), _state(getattr(value, "__dict__", None) if kind.__dictoffset__ else None, depth - 1)
    return id(value)
