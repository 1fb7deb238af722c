"""Digests of functions, by which a checkpoint knows that it is being resumed with the same ones.

They cover code, defaults, and the captured values and globals that the code names, following the user's own functions,
classes and modules. Libraries' code counts by name. File names, line numbers and hash seeds play no part. Stored
checkpoints depend on these digests, so changing them means a new format version.

No private name or path of ours is in them. A function may hold a Source or a ScanStats, which say what they are through
`__fingerprint__`; a sink's own function stands there under a stable id.
"""

import contextlib
import os
import struct
import types
from collections import deque
from collections.abc import Callable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from blockalloc.checkpoint.members import (
    Members,
    class_members,
    digest_of,
    is_library,
    named_values,
    names_in,
    names_used_whole,
    own_source,
    pickled_state,
    state_of,
    with_attributes,
)
from blockalloc.checkpoint.migrations import released_state

_MAX_DEPTH = 60
_MAX_LABEL = 300
_FUNCTION_FLAGS = 0x4 | 0x8  # *args and **kwargs


def fingerprint(functions: dict[str, Any], lenient: bool = False) -> dict[str, str]:
    """A digest for each function and for each value that they name, under a label that says which.

    So that a message can say more, that of a number is "=" and its text, and that of a dict, list or tuple is followed
    by two of its keys or items: in any order, and in theirs.
    """
    walker = LenientWalker() if lenient else Walker()
    for role, function in functions.items():
        walker.record(role, function, 0)
    return walker.finish()


class LenientWalker:
    """The digests of format versions 1 and 2, which must never change. They miss a dict's order, and more."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._known: dict[int, tuple[object, str]] = {}  # the objects are kept so that their ids stay unique
        self._opened: dict[int, object] = {}

    def record(self, label: str, value: Any, depth: int) -> None:
        """Digest a value. Its members get labels of their own, so that a counter which changes hides no neighbour."""
        members = state_of(value)
        if members is None:
            self._store(label, self._digest(label, value, depth))
            return
        self._store(label, digest_of([type(value).__qualname__, self._names(value, members)]))
        self._open(label, value, iter(sorted(members.items())), depth + 1)

    def finish(self) -> dict[str, str]:
        return self.digests

    def _store(self, label: str, digest: str) -> None:
        self.digests[label] = digest

    def _names(self, value: object, members: Mapping[str, Any]) -> object:
        return sorted(members)

    def _open(self, label: str, value: object, members: Members, depth: int) -> None:
        if id(value) not in self._opened and depth <= _MAX_DEPTH:
            self._opened[id(value)] = value
            for name, member in members:
                self.record(f"{label}.{name}", member, depth)

    def _digest(self, label: str, value: Any, depth: int) -> str:
        if value is None or type(value) in (str, bytes, bool, float, complex):
            return digest_of(value)
        if type(value) is int:
            return digest_of(["int", hex(value)])
        if id(value) not in self._known and depth <= _MAX_DEPTH:
            self._known[id(value)] = value, "cycle"
            self._known[id(value)] = (
                value,
                digest_of([type(value).__qualname__, self._describe(label, value, depth + 1)]),
            )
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
            if not is_library(value.__module__):
                self._open(label, value, class_members(value), depth)
            return value.__qualname__
        if isinstance(value, types.FunctionType):
            self._open(label, value, named_values(value), depth)
            if is_library(value.__globals__.get("__name__")):
                return (value.__module__ or "").partition(".")[0], value.__qualname__
            return each(value.__code__, value.__defaults__, value.__kwdefaults__)
        if isinstance(value, classmethod | staticmethod | property):
            return each(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, struct.Struct):
            return value.format
        if hasattr(type(value), "__fingerprint__"):
            return self._describe_own(value, each)
        return [] if value is os.environ else each(getattr(value, "__wrapped__", None), *pickled_state(value))

    def _describe_own(self, value: Any, each: Callable[..., list[str]]) -> object:
        return each(None, *object.__reduce_ex__(value, 4)[:2], released_state(value), None, None)


class Walker(LenientWalker):
    """The digests of version 3, which leave nothing out for being deep, shared or under a label that is taken."""

    def __init__(self) -> None:
        super().__init__()
        self._found: dict[str, list[str]] = {}  # the members of a set share their label
        self._waiting: deque[tuple[str, Members]] = deque()
        self._labels: dict[int, str] = {}  # under which each was opened

    def finish(self) -> dict[str, str]:
        while self._waiting:
            label, members = self._waiting.popleft()
            for name, member in members:
                if isinstance(member, _Named):
                    self._store(f"{label}.{name}", digest_of(member.name))
                else:
                    self.record(f"{label}.{name}", member, 0)
        return {
            label: found[0] if len(found) == 1 else digest_of(sorted(found)) for label, found in self._found.items()
        }

    def record(self, label: str, value: Any, depth: int) -> None:
        if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1 << 64):
            self._store(label, f"={value!r}")
        else:
            try:
                super().record(label, value, depth)
                if isinstance(value, dict | list | tuple):
                    items = [self._digest(label, item, 1) for item in list(value)]
                    self._found[label][-1] += f" {digest_of(sorted(items)):.8} {digest_of(items):.8}"
            except Exception:  # a proxy or a compiled object may answer any question so
                self._store(label, digest_of(type(value).__qualname__))

    def _store(self, label: str, digest: str) -> None:
        self._found.setdefault(label, []).append(digest)

    def _names(self, value: object, members: Mapping[str, Any]) -> object:
        return list(members) if type(value) is dict else sorted(members), self._labels.get(id(value))

    def _open(self, label: str, value: object, members: Members, depth: int) -> None:
        if id(value) not in self._opened:
            label = label if len(label) < _MAX_LABEL else f"{label[: _MAX_LABEL // 2]}...{digest_of(label)}"
            self._opened[id(value)], self._labels[id(value)] = value, label
            members = _class_members(value) if isinstance(value, type) else members
            self._waiting.append((label, _own_members(value) if isinstance(value, types.FunctionType) else members))

    def _digest(self, label: str, value: Any, depth: int) -> str:
        if depth > _MAX_DEPTH and type(value) not in (str, bytes, int, bool, float, type(None)):
            self._open(label, [value], iter([("rest", value)]), 0)
            return "deep"
        return super()._digest(label, value, min(depth, _MAX_DEPTH))

    def _describe(self, label: str, value: Any, depth: int) -> object:
        try:
            # Two closures of one function differ only in what lies under their labels.
            return self._describe_fully(label, value, depth), self._labels.get(id(value))
        except Exception:
            return None

    def _describe_own(self, value: Any, each: Callable[..., list[str]]) -> object:
        return each(value.__fingerprint__())

    def _describe_fully(self, label: str, value: Any, depth: int) -> object:
        kind = type(value)
        if isinstance(value, dict | types.MappingProxyType):
            found: object = [
                (self._digest(label, key, depth), self._digest(f"{label}[{_shown(key, index)}]", item, depth))
                for index, (key, item) in enumerate(list(value.items()))
            ]
        elif isinstance(value, KeysView):
            found = self._digest(label, list(value), depth)
        else:
            found = super()._describe(label, value, depth)
        if isinstance(value, dict | set | frozenset) and kind not in (dict, set, frozenset):
            extras = [kind, getattr(value, "default_factory", None), getattr(value, "__dict__", None)]
            return found, self._digest(f"{label}.attributes", extras, depth)
        if isinstance(value, types.CodeType):  # a call may give parameters by name
            count = value.co_argcount + value.co_kwonlyargcount
            return found, value.co_varnames[: count if count > 1 else 0], value.co_flags & _FUNCTION_FLAGS
        if isinstance(value, types.ModuleType) and not is_library(value.__name__):  # any of it may be used
            self._open(label, value, (item for item in list(vars(value).items()) if item[0][:2] != "__"), depth)
        if isinstance(value, type):
            methods = sorted(name for name, member in class_members(value) if isinstance(member, types.FunctionType))
            own_bases = () if is_library(value.__module__) else value.__mro__[1:]
            return found, methods, [(_package(base), base.__qualname__) for base in (value, *own_bases)]
        if isinstance(value, types.FunctionType):  # a global may come to hide a builtin
            own = not is_library(value.__globals__.get("__name__"))
            return found, own and sorted(names_in(value.__code__, "LOAD_GLOBAL") & value.__globals__.keys())
        if isinstance(value, property):
            return found, self._digest(f"{label}.setter", value.fset, depth)
        if callable(value):  # math.sqrt and cmath.sqrt pickle by one name
            return found, _package(value)
        return found


class _Named:
    """A module that counts by its name, since each of its attributes that is used has a label."""

    def __init__(self, name: str) -> None:
        self.name = name


def _class_members(kind: type) -> Members:
    yield from ((name.removeprefix(f"{kind.__name__}."), member) for name, member in class_members(kind))
    own = (base for base in kind.__mro__ if not is_library(base.__module__))
    yield "__annotations__", [vars(base).get("__annotations__") or {} for base in own]
    if hasattr(type(kind), "__struct_defaults__"):  # msgspec keeps these outside the class's dict
        defaults, names = (getattr(kind, f"__struct_{part}__") for part in ("defaults", "encode_fields"))
        yield "fields", (names, [getattr(default, "factory", default) for default in defaults])


def _own_members(function: types.FunctionType) -> Members:
    code = function.__code__
    attributes = sorted(names_in(code, "LOAD_ATTR", "LOAD_METHOD"))
    whole = names_used_whole(code)
    for name, found in named_values(function):
        if name == "dispatch_cache" and function.__module__ == "functools":  # it would take the overloads' labels
            continue
        is_cell = name in code.co_freevars
        for label, value in with_attributes(name, found, attributes, ()) if is_cell else [(name, found)]:
            by_name = isinstance(value, types.ModuleType) and vars(value).keys() & attributes
            yield label, _Named(value.__name__) if by_name and label.rpartition(".")[2] not in whole else value
        if name.startswith("import "):
            yield from _imported_by(found, {name.removeprefix("import ")})


def _imported_by(source: bytes, seen: set[str]) -> Iterator[tuple[str, bytes]]:
    """The text of the user's modules that this one imports, and so on."""
    with contextlib.suppress(SyntaxError, ValueError):
        code = compile(source, "", "exec", dont_inherit=True)
        modules, names = sorted(names_in(code, "IMPORT_NAME")), sorted(names_in(code, "IMPORT_FROM"))
        packages = sorted({name.rpartition(".")[0] for name in seen} - {""})
        wanted = [*modules, *(f"{module}.{name}".lstrip(".") for module in modules for name in names)]
        for name in [*wanted, *(f"{package}.{name}" for package in packages for name in wanted)]:
            if name not in seen and (text := own_source(name)):
                seen.add(name)
                yield f"import {name}", text
                yield from _imported_by(text, seen)


def _package(value: object) -> str | None:
    """The library that it is from. None for the user's own, which may be a script now and a module later."""
    module = getattr(value, "__module__", None)
    return module.partition(".")[0].lstrip("_") if isinstance(module, str) and is_library(module) else None


def _shown(key: object, index: int) -> str:
    return f"{key!r:.40}" if type(key) in (str, bool) or (type(key) is int and abs(key) < 1 << 64) else f"#{index}"
