"""What a value is made of, as far as a fingerprint looks. Stored checkpoints depend on all of it."""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import itertools
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_MAX_MEMBERS = 64

Members = Iterator[tuple[str, Any]]


def digest_of(value: object) -> str:
    return hashlib.sha256(b"b" + value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:32]


def pickled_state(value: Any) -> list[Any]:
    """What pickle would store. The bytes of a pickle would not do: they depend on hash seeds and on identity."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return [getattr(value, "__name__", None)]  # a lock, a file or a connection
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) and index > 2 else part for index, part in enumerate(reduced)]


def state_of(value: Any) -> Mapping[str, Any] | None:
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
    return bool(own_classes) and not any(is_library(c.__module__) or "__slots__" in vars(c) for c in own_classes)


def class_members(kind: type) -> Members:
    for base in reversed(kind.__mro__):
        if not is_library(base.__module__):
            for name, member in list(vars(base).items()):
                if not name.startswith("__") or isinstance(member, types.FunctionType | classmethod | staticmethod):
                    yield f"{base.__name__}.{name}", member


def named_values(function: types.FunctionType) -> Members:
    code, namespace = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents
    if is_library(namespace.get("__name__")):
        return
    yield from vars(function).items()
    attributes = sorted(names_in(code, "LOAD_ATTR", "LOAD_METHOD"))
    for name in sorted(names_in(code, "LOAD_GLOBAL") & namespace.keys()):
        yield from with_attributes(name, namespace[name], attributes, ())
    for module in sorted(names_in(code, "IMPORT_NAME")):
        candidates = [module, *(f"{module}.{name}" for name in sorted(names_in(code, "IMPORT_FROM")))]
        for name in candidates + [f"{namespace.get('__package__')}.{name.lstrip('.')}" for name in candidates]:
            if source := own_source(name):
                yield f"import {name}", source


def with_attributes(label: str, value: Any, attributes: list[str], parents: tuple[object, ...]) -> Members:
    yield label, value
    if isinstance(value, types.ModuleType) and not is_library(value.__name__) and value not in parents:
        for name in attributes:
            if name in vars(value):
                yield from with_attributes(f"{label}.{name}", vars(value)[name], attributes, (*parents, value))


def names_in(code: types.CodeType, *opnames: str) -> set[str]:
    inner = (names_in(constant, *opnames) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {op.argval for op in dis.get_instructions(code) if op.opname in opnames}.union(*inner)


def names_used_whole(code: types.CodeType) -> set[str]:
    """Those that the code does more with than take an attribute, as in `getattr(settings, name)`."""
    inner = (names_used_whole(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    pairs = itertools.pairwise(op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG")
    whole = (op for op, then in pairs if not then.opname.endswith(("_ATTR", "_METHOD")) or then.argval == "__dict__")
    return {op.argval for op in whole if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")}.union(*inner)


def own_source(name: str) -> bytes | None:
    """The text of a module of the user's own, which only the workers may ever import."""
    with contextlib.suppress(ImportError, OSError, ValueError, AttributeError):
        for module in (name.partition(".")[0], name):  # the package first, so that no library is imported
            spec = importlib.util.find_spec(module)
            if spec is None or is_library(module, spec.origin):
                return None
        if spec and spec.origin:
            with open(spec.origin, "rb") as file:
                return file.read()
    return None


def is_library(module_name: object, file: str | None = None) -> bool:
    if not isinstance(module_name, str | None):  # the type of Cython's functions has a descriptor there
        return True
    package = (module_name or "__main__").partition(".")[0]
    if package == "__main__":
        return False
    file = file or getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "blockalloc" or package in sys.stdlib_module_names or file.startswith(_LIBRARY_FOLDERS)
