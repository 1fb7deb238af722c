"""Digests of functions, by which a checkpoint knows that it is being resumed with the same ones.

They cover code, defaults, and the captured values and globals that the code names, following the user's own functions,
classes and modules. Libraries' code counts by name. File names, line numbers and hash seeds play no part. Stored
checkpoints depend on these digests, so changing them means a new format version.

That includes our own objects, such as a Source that a method's object holds. One whose attributes have changed since
release 0.1 gives the old ones from `__fingerprint__`.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import struct
import sys
import sysconfig
import types
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_MAX_DEPTH = 60
_MAX_MEMBERS = 64

Members = Iterator[tuple[str, Any]]


def fingerprint(functions: dict[str, Any]) -> dict[str, str]:
    """A digest for each function and for each value that they name, under a label that says which."""
    walker = _Walker()
    for role, function in functions.items():
        walker.record(role, function, 0)
    return walker.digests


class _Walker:
    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._known: dict[int, tuple[object, str]] = {}  # the objects are kept so that their ids stay unique
        self._opened: dict[int, object] = {}

    def record(self, label: str, value: Any, depth: int) -> None:
        """Members get labels of their own, so that a counter which the scan changes does not hide its neighbours."""
        members = _state_of(value)
        if members is None:
            self.digests[label] = self._digest(label, value, depth)
            return
        self.digests[label] = _hash([type(value).__qualname__, sorted(members)])
        self._open(label, value, iter(sorted(members.items())), depth + 1)

    def _open(self, label: str, value: object, members: Members, depth: int) -> None:
        if id(value) not in self._opened and depth <= _MAX_DEPTH:
            self._opened[id(value)] = value
            for name, member in members:
                self.record(f"{label}.{name}", member, depth)

    def _digest(self, label: str, value: Any, depth: int) -> str:
        if value is None or type(value) in (str, bytes, bool, float, complex):
            return _hash(value)
        if type(value) is int:
            return _hash(["int", hex(value)])
        if id(value) not in self._known and depth <= _MAX_DEPTH:
            self._known[id(value)] = value, "cycle"
            self._known[id(value)] = value, _hash([type(value).__qualname__, self._describe(label, value, depth + 1)])
        return self._known.get(id(value), (value, "too deep"))[1]

    def _describe(self, label: str, value: Any, depth: int) -> object:
        def each(*values: Any) -> list[str]:
            return [self._digest(f"{label}[{index}]", item, depth) for index, item in enumerate(values)]

        if type(value) in (tuple, list) or isinstance(value, ValuesView):
            return each(*value)
        if isinstance(value, set | frozenset | KeysView):
            return sorted(self._digest(label, item, depth) for item in value)
        if isinstance(value, dict | types.MappingProxyType):  # its order may come from a set's
            items = sorted(self._digest(label, item, depth) for item in list(value.items()))
            return items, each(getattr(value, "default_factory", None))
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_names, value.co_exceptiontable, each(*value.co_consts)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, type):
            if not _is_library(value.__module__):
                self._open(label, value, _class_members(value), depth)
            return value.__qualname__
        if isinstance(value, types.FunctionType):
            self._open(label, value, _named_values(value), depth)
            if _is_library(value.__globals__.get("__name__")):
                return (value.__module__ or "").partition(".")[0], value.__qualname__
            return each(value.__code__, value.__defaults__, value.__kwdefaults__)
        if isinstance(value, classmethod | staticmethod | property):
            return each(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, struct.Struct):
            return value.format
        return [] if value is os.environ else each(getattr(value, "__wrapped__", None), *_pickled_state(value))


def _hash(value: object) -> str:
    return hashlib.sha256(b"b" + value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:32]


def _pickled_state(value: Any) -> list[Any]:
    """What pickle would store. The bytes of a pickle would not do: they depend on hash seeds and on identity."""
    if hasattr(type(value), "__fingerprint__"):
        return [*object.__reduce_ex__(value, 4)[:2], value.__fingerprint__(), None, None]
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return [getattr(value, "__name__", None)]  # a lock, a file or a connection
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) and index > 2 else part for index, part in enumerate(reduced)]


def _state_of(value: Any) -> Mapping[str, Any] | None:
    """The members of a value that is no more than a few named ones."""
    members = None
    if type(value) is dict:
        members = value
    elif isinstance(value, types.MethodType):
        members = {"function": value.__func__, "self": value.__self__}
    elif isinstance(value, functools.partial):
        members = {"function": value.func, "keywords": value.keywords} | {str(n): v for n, v in enumerate(value.args)}
    elif isinstance(value, types.SimpleNamespace) or _is_plain_object(value):
        members = {"__class__": type(value), **vars(value)}
    if members is None or len(members) > _MAX_MEMBERS or not all(isinstance(name, str) for name in members):
        return None
    return members


def _is_plain_object(value: object) -> bool:
    own_classes = type(value).__mro__[:-1]
    return bool(own_classes) and not any(_is_library(c.__module__) or "__slots__" in vars(c) for c in own_classes)


def _class_members(kind: type) -> Members:
    for base in reversed(kind.__mro__):
        if not _is_library(base.__module__):
            for name, member in list(vars(base).items()):
                if not name.startswith("__") or isinstance(member, types.FunctionType | classmethod | staticmethod):
                    yield f"{base.__name__}.{name}", member


def _named_values(function: types.FunctionType) -> Members:
    code, namespace = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents
    if _is_library(namespace.get("__name__")):
        return
    yield from vars(function).items()
    attributes = sorted(_names_in(code, "LOAD_ATTR", "LOAD_METHOD"))
    for name in sorted(_names_in(code, "LOAD_GLOBAL") & namespace.keys()):
        yield from _with_attributes(name, namespace[name], attributes, ())
    for module in sorted(_names_in(code, "IMPORT_NAME")):
        candidates = [module, *(f"{module}.{name}" for name in sorted(_names_in(code, "IMPORT_FROM")))]
        for name in candidates + [f"{namespace.get('__package__')}.{name.lstrip('.')}" for name in candidates]:
            if source := _own_source(name):
                yield f"import {name}", source


def _with_attributes(label: str, value: Any, attributes: list[str], parents: tuple[object, ...]) -> Members:
    yield label, value
    if isinstance(value, types.ModuleType) and not _is_library(value.__name__) and value not in parents:
        for name in attributes:
            if name in vars(value):
                yield from _with_attributes(f"{label}.{name}", vars(value)[name], attributes, (*parents, value))


def _names_in(code: types.CodeType, *opnames: str) -> set[str]:
    inner = (_names_in(constant, *opnames) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {op.argval for op in dis.get_instructions(code) if op.opname in opnames}.union(*inner)


def _own_source(name: str) -> bytes | None:
    """The text of a module of the user's own, which only the workers may ever import."""
    with contextlib.suppress(ImportError, OSError, ValueError, AttributeError):
        for module in (name.partition(".")[0], name):  # the package first, so that no library is imported
            spec = importlib.util.find_spec(module)
            if spec is None or _is_library(module, spec.origin):
                return None
        if spec and spec.origin:
            with open(spec.origin, "rb") as file:
                return file.read()
    return None


def _is_library(module_name: str | None, file: str | None = None) -> bool:
    package = (module_name or "__main__").partition(".")[0]
    if package == "__main__":
        return False
    file = file or getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "blockalloc" or package in sys.stdlib_module_names or file.startswith(_LIBRARY_FOLDERS)
