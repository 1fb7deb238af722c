"""cloudpickle, and the cached functions of a script or notebook, which it would send only by name."""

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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.CodeType:  # cloudpickle may drop its file's name, which tracebacks and logs show
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "__main__"
    if module == "__main__" or module.partition(".")[0] in cloudpickle.list_registry_pickle_by_value():
        return False
    names = getattr(function, "__qualname__", "").split(".")
    return functools.reduce(lambda found, name: getattr(found, name, None), names, sys.modules.get(module)) is function
