"""Pickling by cloudpickle, mended for a script's or notebook's cached functions and classes with slots."""

import abc
import functools
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

_CACHED = type(functools.cache(len))
_SPECIAL = (types.FunctionType, types.CodeType, _CACHED, functools.cached_property)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) not in _SPECIAL and not issubclass(type(value), type):
            return NotImplemented
        if type(value) is types.CodeType:  # cloudpickle may drop its file's name, which tracebacks and logs show
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        if type(reduced) is tuple and reduced[0].__name__ == "_make_skeleton_class":
            _complete_skeleton(value, reduced[1][3])
        return reduced


def dumps(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()


def _complete_skeleton(kind: type, namespace: dict[str, Any]) -> None:
    """Give slots to the empty class that cloudpickle makes of a copied one. It fills that too late for its layout."""
    if getattr(kind, "__struct_fields__", None):
        raise pickle.PicklingError(
            f"a copy of the msgspec.Struct {kind.__name__} would have no fields; define it in a module, and import it"
        )
    if type(kind) in (type, abc.ABCMeta) and (slots := vars(kind).get("__slots__")):  # other metaclasses make their own
        namespace["__slots__"] = slots


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "__main__"
    if module == "__main__" or module.partition(".")[0] in cloudpickle.list_registry_pickle_by_value():
        return False
    names = getattr(function, "__qualname__", "").split(".")
    return functools.reduce(lambda found, name: getattr(found, name, None), names, sys.modules.get(module)) is function
