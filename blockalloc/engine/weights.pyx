"""How much memory a value holds, whatever it is made of."""

cimport cython
from cpython.bytes cimport PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.limits cimport LLONG_MAX

from enum import Enum
from gc import get_referents
from sys import getsizeof
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType


cdef enum:
    NUMBER_BYTES = 32
    REMEMBERED_BYTES = 1024  # a shorter str or bytes is counted each time it is met

cdef tuple SHARED_KINDS = (type, ModuleType, BuiltinFunctionType, CodeType, FrameType, Enum)  # no value has its own


cdef inline long long simple_size(value) except -2:
    # -1 unless it can hold nothing else.
    cdef int overflow = 0
    kind = type(value)
    if kind is str:
        return 64 + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value)
    if kind is int:
        PyLong_AsLongLongAndOverflow(value, &overflow)
        return getsizeof(value) if overflow else <long long>NUMBER_BYTES
    if kind is float or kind is bool or value is None:
        return NUMBER_BYTES
    if kind is bytes:
        return 48 + PyBytes_GET_SIZE(value)
    return -1


@cython.final
cdef class Scale:
    cpdef long long weigh(self, value, long long limit=LLONG_MAX) except -1:
        """Counting ends once it has passed `limit`."""
        cdef long long total = simple_size(value), size
        cdef list pending
        cdef dict seen = None  # it keeps them, so that their ids stay unique
        self.objects += 1
        if total >= 0:
            return total
        total, pending, root = 0, [value], value
        while pending and total <= limit:
            value = pending.pop()
            kind = type(value)
            if kind is tuple:
                total, members = total + 48 + 8 * len(<tuple>value), value
            elif kind is list:
                total, members = total + 64 + 9 * len(<list>value), tuple(<list>value)
            elif kind is dict:
                total, members = total + getsizeof(value), (*<dict>value, *(<dict>value).values())
            else:
                size, members = inspect(value)
                total += size
            for member in <tuple>members:
                self.objects += 1
                size = simple_size(member)
                if size < 0 or size > REMEMBERED_BYTES:
                    if seen is None:
                        seen = {id(root): root}
                    if id(member) in seen:
                        continue
                    seen[id(member)] = member
                if size < 0:
                    pending.append(member)
                else:
                    total += size
        return total


cdef tuple inspect(value):
    # Its own size, and what it holds.
    if isinstance(value, SHARED_KINDS):
        return 0, ()
    if type(value) is FunctionType:
        return getsizeof(value), (value.__closure__, value.__defaults__, value.__kwdefaults__)
    size, kind = object.__sizeof__(value), type(value)
    try:
        size = getsizeof(value)
        if isinstance(value, (tuple, list, dict, set, frozenset)):
            return size, (*get_referents(value), *(value if isinstance(value, dict) else ()))
        if hasattr(kind, "nbytes") and isinstance(nbytes := value.nbytes, int):
            holds_objects = getattr(getattr(value, "dtype", None), "hasobject", False)
            return max(size, nbytes), (value.tolist(),) if holds_objects else ()
        if hasattr(kind, "memory_usage"):  # pandas has counted all that it holds
            return size, ()
        members = [member for member in get_referents(value) if member is not kind]
        if not members and size <= object.__sizeof__(value) + NUMBER_BYTES:
            members = [value.__reduce_ex__(4)[1:3]]  # of an extension type that does not tell: what pickle would store
        return size, tuple(members)
    except Exception:
        return size, ()
