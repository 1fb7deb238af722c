"""Pickling by cloudpickle, mended for a script's or notebook's cached functions, and its classes of records."""

import abc
import contextlib
import dataclasses
import functools
import inspect
import io
import marshal
import os
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle


class Portable:
    """Holds a value that is pickled our way even by another's pickler, such as Dask's or multiprocessing's."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_once, (dumps(self),)


_CACHED = type(functools.cache(len))
_ALIAS: Any = getattr(typing, "TypeAliasType", ())  # what the `type` statement makes, from Python 3.12
_SPECIAL = (
    *(types.FunctionType, types.CodeType, _CACHED, functools.cached_property),
    *(type(dataclasses.MISSING), _ALIAS, typing.ForwardRef, Portable),
)
_STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "repr_omit_defaults", "omit_defaults", "forbid_unknown_fields", "array_like"),
    *("gc", "weakref", "dict", "cache_hash", "tag_field"),
)

CopiedClass = tuple[str, str, bytes]  # its module, its qualified name and its pickle
_copied_classes = weakref.WeakValueDictionary[str, type]()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    by_name = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) not in _SPECIAL and not issubclass(type(value), type):
            return NotImplemented
        if type(value) is types.CodeType:  # cloudpickle may drop its file's name, which tracebacks and logs show
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is type(dataclasses.MISSING):  # a copy would be taken for a field's default
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, _ALIAS) and not _is_importable(value):
            return functools.partial(_ALIAS, type_params=value.__type_params__), (value.__name__, value.__value__)
        if type(value) is typing.ForwardRef:  # from Python 3.14 it holds its class's whole namespace
            return functools.partial(typing.ForwardRef, module=value.__forward_module__), (value.__forward_arg__,)
        if type(value) is Portable:  # in this pickle, so that its methods share their globals with our functions
            return Portable, (value.value,)
        if self.by_name and isinstance(value, type) and _is_found(value, "__main__"):
            return NotImplemented
        reduced = super().reducer_override(value)
        if type(reduced) is tuple and reduced[0].__name__.startswith("_make_skeleton_"):
            make, arguments, state, *rest = reduced
            state[0].pop("__msgspec_cache__", None)
            if make.__name__ == "_make_skeleton_class":
                arguments = (*_complete_skeleton(value, state[0], *arguments[:4]), *arguments[4:])
            return make, arguments, state, *rest
        return reduced


class RecordPickler(_Pickler):
    """Pickles records one at a time. A class that cannot be imported is copied only once, into `classes`."""

    def __init__(self, write: Callable[[Any], object], classes: dict[str, CopiedClass]) -> None:
        super().__init__(types.SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)
        self._classes, self._tokens = classes, dict[type, str]()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if value not in self._tokens:
                self._tokens[value] = "" if _is_importable(value) else self._copy(value)
            return (copied_class, (self._tokens[value],)) if self._tokens[value] else NotImplemented
        return NotImplemented if value is copied_class else super().reducer_override(value)

    def _copy(self, kind: type) -> str:
        self._classes[token := os.urandom(8).hex()] = kind.__module__, kind.__qualname__, dumps(kind)
        _copied_classes[token] = kind
        return token


def copied_class(token: str) -> type:
    """Spilled records name this function, and a checkpoint may keep them, so it must stay where it is."""
    return _copied_classes[token]


def restore_classes(classes: dict[str, CopiedClass]) -> dict[str, type]:
    """In the caller. A later run of a script gets its own classes, of which its functions know."""
    restored = {}
    for token, (module, name, pickled) in classes.items():
        found = _copied_classes.get(token) or _find(module, name)
        restored[token] = found if isinstance(found, type) else pickle.loads(pickled)
    return restored


def lend_classes(classes: dict[str, type]) -> None:
    """Let this process unpickle records of these classes, for as long as they exist."""
    _copied_classes.update(classes)


class _Call(functools.partial[Any]):
    """It is unpickled as its result."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self.func, *self.args, **self.keywords), ()


def dumps(value: object, by_name: bool = False) -> bytes:
    """With `by_name`, the script's own classes are not copied: a later run of it must get its own, which are equal."""
    with io.BytesIO() as file:
        pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.by_name = by_name
        pickler.dump(value)
        return file.getvalue()


def settle_annotations(kind: Any, seen: set[int] | None = None) -> None:
    """Evaluate, in place, the annotations of each class in this type that cannot be imported.

    As text they name what only the script has, or only the function that defines the class.
    """
    seen = set() if seen is None else seen
    inner = [*typing.get_args(kind), typing.get_origin(kind), getattr(kind, "__supertype__", None)]
    if isinstance(kind, (type, _ALIAS)) and id(kind) not in seen:
        seen.add(id(kind))
        inner.append(kind.__value__ if isinstance(kind, _ALIAS) else None)
        for base in getattr(kind, "__mro__", ()):
            if not _is_importable(base) and (hints := _evaluated_annotations(base)):
                base.__annotations__ = hints
                inner += hints.values()
    for other in inner:
        if other is not None:
            settle_annotations(other, seen)


def _evaluated_annotations(kind: type) -> dict[str, Any]:
    names = {kind.__name__: kind} | {item.__name__: item for item in getattr(kind, "__type_params__", ())}
    frame: types.FrameType | None = sys._getframe()
    while frame:
        is_around = kind.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if is_around and frame.f_globals.get("__name__") == kind.__module__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    nested = {name: member for name, member in vars(kind).items() if isinstance(member, type)}
    alone = type(kind.__name__, (), {"__annotations__": inspect.get_annotations(kind)})
    return typing.get_type_hints(alone, {}, nested | module | names, include_extras=True)


def _complete_skeleton(
    kind: Any, state: dict[str, Any], metaclass: Any, name: str, bases: tuple[Any, ...], namespace: dict[str, Any]
) -> tuple[Any, ...]:
    """cloudpickle makes an empty class of a copied one, and fills it from `state`: too late for its layout."""
    if hasattr(metaclass, "__struct_fields__"):
        metaclass = functools.partial(metaclass, **_declare_struct(kind, state, namespace))
    elif issubclass(kind, dict) and hasattr(kind, "__required_keys__"):  # a TypedDict, which may not name dict
        bases = tuple(base for base in bases if typing.get_origin(base) is typing.Generic)
    elif metaclass in (type, abc.ABCMeta) and (slots := vars(kind).get("__slots__")):  # others make their own
        namespace["__slots__"] = slots
    return metaclass, name, bases, namespace


def _declare_struct(kind: Any, state: dict[str, Any], namespace: dict[str, Any]) -> dict[str, Any]:
    """Put the fields of a msgspec.Struct in the namespace, and return the keywords of its class statement."""
    import msgspec

    fields, config = kind.__struct_fields__, kind.__struct_config__
    defaults = dict(zip(reversed(fields), reversed(kind.__struct_defaults__), strict=False))
    keys = dict(zip(fields, kind.__struct_encode_fields__, strict=True))
    own = [field for field in inspect.get_annotations(kind) if field in fields]
    namespace["__annotations__"] = dict.fromkeys(own, Any)
    for field in own:
        default = defaults.get(field, msgspec.NODEFAULT)
        is_made = type(default).__module__.startswith("msgspec") and hasattr(default, "factory")
        given = {"default_factory": default.factory} if is_made else {"default": default}
        namespace[field] = _Call(msgspec.field, name=keys[field], **given)
        state.pop(field, None)
    if hasattr(kind, "__post_init__"):  # it is looked up only once
        namespace["__post_init__"] = kind.__post_init__
    with contextlib.suppress(Exception):  # they matter only if it is decoded
        state["__annotations__"] = _evaluated_annotations(kind)
    options = {option: getattr(config, option) for option in _STRUCT_OPTIONS}
    kw_only = any(field not in kind.__match_args__ for field in own)
    return options | {"kw_only": kw_only, "tag": False if config.tag is None else config.tag}


@functools.lru_cache(8)
def _load_once(pickled: bytes) -> Any:
    return pickle.loads(pickled)  # each time would refill a class that other threads are using


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "__main__"
    if module == "__main__" or module.partition(".")[0] in cloudpickle.list_registry_pickle_by_value():
        return False
    return _is_found(function, module)


def _is_found(function: Any, module: str) -> bool:
    return _find(module, getattr(function, "__qualname__", getattr(function, "__name__", ""))) is function


def _find(module: str, qualified_name: str) -> object:
    names = qualified_name.split(".")
    return functools.reduce(lambda found, name: getattr(found, name, None), names, sys.modules.get(module))
