"""Digests of functions, by which a checkpoint knows that it is being resumed with the same ones.

They cover code, defaults, and the captured values and globals that the code names, following the user's own functions
and classes. Libraries count by name. File names, line numbers and hash seeds play no part. Stored checkpoints depend on
these digests, so changing them means a new format version.
"""

import contextlib
import dis
import functools
import hashlib
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_BY_REPR = {"datetime", "decimal", "fractions", "pathlib", "uuid"}  # packages whose values print themselves whole
_MAX_DEPTH = 40


def fingerprint(functions: dict[str, Any]) -> dict[str, str]:
    """A digest for each function, and one for each value that their code names, under a label that says which."""
    walker = _Walker()
    for role, function in functions.items():
        walker.record(role, function, 0)
    return walker.digests


class _Walker:
    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._active: set[int] = set()
        self._followed: dict[int, object] = {}  # functions and classes; kept so that their ids stay unique

    def record(self, label: str, value: Any, depth: int) -> None:
        self.digests[label] = self._digest(label, value, depth)

    def _digest(self, label: str, value: Any, depth: int) -> str:
        if id(value) in self._active or depth > _MAX_DEPTH:
            return "again"
        self._active.add(id(value))
        try:
            described = [type(value).__qualname__, *self._describe(label, value, depth + 1)]
            return hashlib.sha256(repr(described).encode()).hexdigest()[:32]
        finally:
            self._active.remove(id(value))

    def _describe(self, label: str, value: Any, depth: int) -> list[object]:
        def each(*values: Any) -> list[object]:
            return [self._digest(f"{label}[{index}]", item, depth) for index, item in enumerate(values)]

        package = (type(value).__module__ or "").partition(".")[0]
        if value is None or isinstance(value, str | bytes | int | float | complex | range) or package in _BY_REPR:
            return [hex(value) if isinstance(value, int) else repr(value)]
        if isinstance(value, tuple | list):
            return each(*value)
        if isinstance(value, dict):  # its order may come from a set's
            return [sorted(self._digest(f"{label}[{_short(key)}]", (key, value[key]), depth) for key in list(value))]
        if isinstance(value, set | frozenset):
            return [sorted(self._digest(label, item, depth) for item in value)]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_names, value.co_exceptiontable, *each(*value.co_consts)]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if isinstance(value, functools.partial):
            return each(value.func, value.args, value.keywords)
        if isinstance(value, types.MethodType):
            return each(value.__func__, value.__self__)
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, types.FunctionType | type):
            if _is_library(value.__module__) and not getattr(value, "__closure__", None):
                return [(value.__module__ or "").partition(".")[0], value.__qualname__]
            return self._follow(label, value, depth)
        if isinstance(value, types.BuiltinFunctionType | types.MethodDescriptorType | types.MethodWrapperType):
            owner = getattr(value, "__self__", None)  # such as the pattern behind its `search`
            return [value.__qualname__, *each(None if isinstance(owner, types.ModuleType) else owner)]
        if package == "operator" or (package == "numpy" and not hasattr(value, "tobytes")):
            return [re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))]
        if package == "numpy" and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if not _is_library(type(value).__module__) or type(value).__name__ in ("Namespace", "SimpleNamespace"):
            return each(type(value), getattr(value, "__dict__", None))
        return each(getattr(value, "__wrapped__", None)) if callable(value) else []

    def _follow(self, label: str, value: Any, depth: int) -> list[object]:
        if id(value) not in self._followed:
            self._followed[id(value)] = value
            for name, item in _members(value) if isinstance(value, type) else _named_values(value):
                self.record(f"{label}.{name}", item, depth)
        if isinstance(value, type):
            return [value.__qualname__]
        return [self._digest(label, (value.__code__, value.__defaults__, value.__kwdefaults__), depth)]


def _short(key: object) -> object:
    return key if isinstance(key, str | int) else "key"


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    for base in reversed(kind.__mro__):
        if not _is_library(base.__module__):
            for name, member in vars(base).items():
                if not name.startswith("__") or name in ("__call__", "__init__", "__add__", "__iadd__"):
                    yield name, member.fget if isinstance(member, property) else member


def _named_values(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents
    if _is_library(function.__module__):
        return
    attributes = sorted(_names_in(code, "LOAD_ATTR", "LOAD_METHOD"))
    for name in sorted(_names_in(code, "LOAD_GLOBAL") & function.__globals__.keys()):
        value = function.__globals__[name]
        yield name, value
        if isinstance(value, types.ModuleType) and not _is_library(value.__name__):
            yield from ((f"{name}.{member}", vars(value)[member]) for member in attributes if member in vars(value))


def _names_in(code: types.CodeType, *opnames: str) -> set[str]:
    inner = (_names_in(constant, *opnames) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {op.argval for op in dis.get_instructions(code) if op.opname in opnames}.union(*inner)


def _is_library(module_name: str | None) -> bool:
    package = (module_name or "__main__").partition(".")[0]
    if package == "__main__":
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "blockalloc" or package in sys.stdlib_module_names or file.startswith(_LIBRARY_FOLDERS)
