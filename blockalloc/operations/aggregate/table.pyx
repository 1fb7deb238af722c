"""A dict of partial values that knows roughly how much memory it takes."""

cimport cython
from cpython.bytes cimport PyBytes_GET_SIZE
from cpython.dict cimport PyDict_SetDefault
from cpython.unicode cimport PyUnicode_GET_LENGTH, PyUnicode_KIND

from blockalloc.operations.aggregate.keyhash cimport partition_of

from collections.abc import Iterable
from enum import Enum
from gc import get_referents
from sys import getsizeof
from types import BuiltinFunctionType, FunctionType, ModuleType

from blockalloc.operations.fold import combine_checked


cdef enum:
    ENTRY_BYTES = 64   # a dict's slot with its spare room, and its places in the partition lists
    NUMBER_BYTES = 32
    MAX_DEPTH = 8

cdef tuple SHARED_KINDS = (type, ModuleType, FunctionType, BuiltinFunctionType, Enum)  # no value has its own copy


@cython.final
cdef class Table:
    """Each value that is merged in is charged as if it were kept. When the charges pass the limit, all is measured."""

    cdef dict values
    cdef object combine
    cdef Py_ssize_t limit
    cdef bint merged  # since the last measuring, so that the estimate may be too high
    cdef readonly Py_ssize_t estimate

    def __cinit__(self, combine, limit):
        self.values = {}
        self.combine = combine
        self.limit = min(limit, 1 << 60)

    def __len__(self):
        return len(self.values)

    def add(self, pairs):
        """Merge in a mapping, an iterable of pairs, or None."""
        cdef Py_ssize_t size
        if pairs is None:
            return
        if hasattr(pairs, "items"):
            pairs = pairs.items()
        elif not isinstance(pairs, Iterable):
            raise not_pairs(pairs)
        for pair in pairs:
            if not isinstance(pair, (tuple, list)) or len(pair) != 2:
                raise not_pairs(pair)
            key, value = pair
            size = len(self.values)
            earlier = <object>PyDict_SetDefault(self.values, key, value)
            if len(self.values) > size:
                self.estimate += ENTRY_BYTES + footprint(key, 0) + footprint(value, 0)
            elif type(earlier) is int or type(earlier) is float:
                self.values[key] = self.combine(earlier, value)
            else:
                self.estimate += footprint(value, 0)
                self.merged = True
                self.values[key] = combine_checked(self.combine, earlier, value)

    def is_full(self):
        if self.estimate <= self.limit:
            return False
        if not self.merged:
            return True
        self.estimate = 0
        for key, value in self.values.items():
            self.estimate += ENTRY_BYTES + footprint(key, 0) + footprint(value, 0)
        self.merged = False
        return 2 * self.estimate > self.limit  # else half the limit is charged before the next walk, so it is linear

    def drain(self, Py_ssize_t fanout, int level):
        """Empty the table into `fanout` pairs of a list of keys and a list of values. Each level divides afresh."""
        cdef list keys = [[] for _ in range(fanout)], values = [[] for _ in range(fanout)]
        cdef Py_ssize_t index = 0
        if fanout < 1:
            raise ValueError("fanout must be at least 1")
        for key, value in self.values.items():
            if fanout > 1:
                index = partition_of(key, level, fanout)
            (<list>keys[index]).append(key)
            (<list>values[index]).append(value)
        self.values = {}
        self.estimate = 0
        self.merged = False
        return list(zip(keys, values))


cdef not_pairs(value):
    return TypeError(f"aggregate() needs fn to return a mapping or (key, value) pairs, but found {value!r:.60}")


cdef Py_ssize_t footprint(value, int depth) except -1:
    cdef Py_ssize_t size
    kind = type(value)
    if kind is str:
        return 64 + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value)
    if kind is int or kind is float or value is None:
        return NUMBER_BYTES
    if kind is bytes:
        return 48 + PyBytes_GET_SIZE(value)
    size = 48 + 8 * len(value) if kind is tuple else getsizeof(value)
    if isinstance(value, SHARED_KINDS):
        return 0
    if depth == MAX_DEPTH:
        return size
    if isinstance(value, (tuple, list, set, frozenset)):
        for item in value:
            size += footprint(item, depth + 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            size += footprint(key, depth + 1) + footprint(item, depth + 1)
    elif isinstance(getattr(value, "nbytes", None), int):
        size = max(size, <Py_ssize_t>value.nbytes)  # a view of an array is pickled as a copy
    else:
        for item in get_referents(value):
            size += footprint(item, depth + 1)
    return size
