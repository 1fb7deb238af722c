"""The digest by which a checkpoint knows the items of a sequence. Stored checkpoints depend on it.

Equal items have one digest in any process: identity, hash seeds and the order of a set or a dict play no part.
"""

import hashlib
import marshal
import types
from collections import OrderedDict
from typing import Any

from blockalloc.checkpoint.fingerprint import fingerprint
from blockalloc.checkpoint.members import pickled_state

_SCALARS = frozenset([int, str, bytes, float, bool, complex, type(None)])
_CHUNK_ITEMS, _CHUNK_BYTES = 1024, 1 << 20
_MARSHAL_VERSION = 2  # the last that does not record which objects are shared or interned


def digest_items(items: Any) -> str:
    """`items` is a tuple, a range or an array."""
    if isinstance(items, range):
        return _digest((len(items), *items[:2])).hex()
    digest, walker, is_array = hashlib.sha256(), _Walker(), not isinstance(items, tuple)
    size = max(1, _CHUNK_BYTES // max(1, items[:1].nbytes)) if is_array else _CHUNK_ITEMS
    for start in range(0, len(items), size):
        chunk = items[start : start + size]
        digest.update(walker.digest(chunk.copy() if is_array else chunk))  # a copy is in C's order
    return digest.hexdigest()[:32]


def _digest(plain: Any) -> bytes:
    return hashlib.sha256(marshal.dumps(plain, _MARSHAL_VERSION)).digest()[:16]


class _Walker:
    def __init__(self) -> None:
        self._functions: dict[Any, Any] = {}
        self._known: dict[int, tuple[object, Any]] = {}  # the objects are kept so that their ids stay unique

    def digest(self, chunk: Any) -> bytes:
        self._known.clear()
        try:
            return _digest(self._plain(chunk))
        except RecursionError:
            return _digest(sorted(fingerprint({"items": chunk}).items()))

    def _plain(self, value: Any) -> Any:
        """A scalar itself, and anything else as its digest in a list."""
        if type(value) in _SCALARS:
            return value
        if (known := self._known.get(id(value))) is None:
            self._known[id(value)] = value, []  # for a value that holds itself
            known = self._known[id(value)] = value, [_digest((type(value).__qualname__, self._contents(value)))]
        return known[1]

    def _each(self, values: Any) -> list[Any]:
        return list(values if _SCALARS.issuperset(map(type, values)) else map(self._plain, values))

    def _contents(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return self._each(value)
        if isinstance(value, set | frozenset):
            return sorted(map(_digest, self._each(value))), self._plain(getattr(value, "__dict__", None))
        if isinstance(value, dict) and not isinstance(value, OrderedDict):
            are_names = {str}.issuperset(map(type, value))
            keys = sorted(value) if are_names else sorted(value, key=lambda key: _digest(self._plain(key)))
            values = [dict.get(value, key) for key in keys]
            return self._each(keys), self._each(values), self._plain(getattr(value, "__dict__", None))
        if isinstance(value, type | types.ModuleType):
            return value.__name__
        if isinstance(value, BaseException):  # importing Dask changes how those pickle
            return self._each([value.args, vars(value), getattr(value, "filename", None)])
        if isinstance(value, types.FunctionType):
            if value not in self._functions:
                self._functions[value] = sorted(fingerprint({"item": value}).items())
            return self._functions[value]
        return self._each(pickled_state(value))
