"""The leak check: whether a scan has left anything in its worker that the next scan could trip over."""

import _signal  # type: ignore[import-not-found]
import builtins
import gc
import logging
import operator
import os
import pickle
import re
import signal
import sys
import sysconfig
import threading
import types
import zlib
from collections import deque
from typing import Any

from blockalloc.core.machine import resident_memory
from blockalloc.runtime.executors.processes.settings import capture_process, capture_settings

_LEAKED_BYTES = 96 << 20  # since its last imports; less is what the allocator keeps
_IMPORT_BYTES = 64 << 20  # more, if a call imported a library
_LEAKED_DESCRIPTORS = 16
_OUR_THREADS = ("blockalloc", "fsspecIO", "asyncio_")
_NOT_THE_USERS = sys.stdlib_module_names | {"blockalloc"}
_SIGNALS = list(map(int, signal.valid_signals()))
_MOST_OBJECTS = 200_000  # in the user's modules; more would cost as much to compare as to import again
_ATOMS = frozenset([str, bytes, int, float, complex, bool, type(None), types.CodeType, types.ModuleType, re.Pattern])
_TRANSPARENT = (list, dict, set, frozenset, tuple, deque, types.CellType, types.MethodType, types.SimpleNamespace)


class LeakCheck:
    """Compares a worker with how it was when new, which is when this must be made."""

    def __init__(self) -> None:
        self.module_files: list[str] = []  # of what has been imported since, and the caller has not been told of
        self._process = _process_state()
        self._descriptors = _count_descriptors()
        self._memory = 0
        self._known = set(sys.modules)
        self._own_modules: list[str] = []
        self._contents = _Contents([])

    def note_loaded(self) -> None:
        """Take the baseline for a job, once its functions have been loaded and before any is called."""
        if (imported := self._new_modules()) is not None or not self._memory:
            self._memory = resident_memory()
        if imported:
            self._own_modules += imported
            self._contents = _Contents(self._own_modules)

    def finds_any(self) -> bool:
        """Whether the job left anything. A user's module that a call imported counts: nobody knows how it began."""
        if (imported := self._new_modules()) is not None:
            self._memory += min(_IMPORT_BYTES, max(0, resident_memory() - self._memory))
        return bool(
            imported
            or _process_state() != self._process
            or self._has_leaked()
            or _count_descriptors() > self._descriptors + _LEAKED_DESCRIPTORS
            or any(not thread.name.startswith(_OUR_THREADS) for thread in threading.enumerate()[1:])
            or not _Contents(self._own_modules).is_like(self._contents)
        )

    def _has_leaked(self) -> bool:
        if resident_memory() > self._memory + _LEAKED_BYTES:
            import ctypes

            gc.collect()
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        return resident_memory() > self._memory + _LEAKED_BYTES

    def new_own_files(self) -> dict[str, str]:
        """The files of the user's own modules that are newly imported, by the module's name."""
        files = self._new_files()
        libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")) if files else ()
        return {name: file for name, file in files.items() if not (file.startswith(libraries) or "-packages/" in file)}

    def _new_files(self) -> dict[str, str]:
        new = sys.modules.keys() - self._known if len(sys.modules) != len(self._known) else ()
        names = [name for name in new if name.partition(".")[0] not in _NOT_THE_USERS]
        found = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names}
        return {name: file for name, file in found.items() if isinstance(file, str)}

    def _new_modules(self) -> list[str] | None:
        """Mark newly imported modules as known, and return the user's own; None if there are none of any kind."""
        if len(sys.modules) == len(self._known) or sys.modules.keys() <= self._known:
            return None
        own = list(self.new_own_files())
        self.module_files += self._new_files().values()
        self._known.update(sys.modules)
        return own


def reseed() -> None:
    """Seed the global random generators afresh, since a function may have fixed their seeds."""
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed()


def environment() -> dict[Any, Any]:
    """A copy of the environment variables. They are left undecoded, which is many times as fast."""
    return dict(getattr(os.environ, "_data", os.environ))


def _process_state() -> list[object]:
    return [
        capture_process(),
        capture_settings(),
        environment(),
        list(sys.path),
        dict(vars(builtins)),
        [sys.stdin, sys.stdout, sys.stderr, sys.gettrace(), sys.getprofile()],
        list(map(_signal.getsignal, _SIGNALS)),  # signal's own would make an enum of each
        signal.getitimer(signal.ITIMER_REAL),
    ]


def _count_descriptors() -> int:
    try:
        return len(os.listdir("/proc/self/fd"))
    except OSError:
        return 0


class _Contents:
    """Every object that some modules hold, short of libraries' code, and a digest of each that hides its state."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = frozenset(modules)
        self._digests: list[int] = []
        self._objects: list[Any] = []
        seen: set[int] = set()
        for name in modules:
            self._objects += (value for key, value in vars(sys.modules[name]).items() if key[:2] != "__")
        for value in self._objects:  # which grows meanwhile
            if len(self._objects) > _MOST_OBJECTS:
                break
            if type(value) not in _ATOMS and id(value) not in seen:
                seen.add(id(value))
                self._objects += self._members(value)

    def is_like(self, other: "_Contents") -> bool:
        is_as_long = len(self._objects) == len(other._objects) <= _MOST_OBJECTS
        return is_as_long and all(map(operator.is_, self._objects, other._objects)) and self._digests == other._digests

    def _members(self, value: Any) -> list[Any]:
        if isinstance(value, type | types.FunctionType):
            if value.__module__ not in self._modules:
                return []
            if isinstance(value, type):
                return [member for key, member in vars(value).items() if key[:2] != "__" or callable(member)]
            return [value.__closure__, value.__defaults__, value.__kwdefaults__, *vars(value).values()]
        if isinstance(value, logging.Logger | types.ModuleType) or value is os.environ:
            return []
        if isinstance(value, dict):
            return [*value, *dict.values(value)]
        native = next(base for base in type(value).__mro__ if "__dict__" not in vars(base) and _is_native(base))
        if native is not object and not isinstance(value, _TRANSPARENT):
            try:
                self._digests.append(zlib.crc32(pickle.dumps(value)))
            except Exception:
                self._digests.append(hash(native.__repr__(value)))  # type: ignore[call-arg]
        attributes = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None  # so that it exists
        return [attributes, *(member for member in gc.get_referents(value) if type(member) is not dict or member)]


def _is_native(kind: type) -> bool:
    return "__module__" not in vars(kind) or kind.__module__ in sys.builtin_module_names or kind.__module__[0] == "_"
