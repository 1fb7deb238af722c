"""How much memory a value holds, whatever it is made of."""

cimport cython
from cpython.bytes cimport PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.limits cimport LLONG_MAX

from blockalloc.core.integers cimport as_int64

from contextlib import suppress
from enum import Enum
from gc import get_referents
from sys import getsizeof
from types import CodeType, FrameType, FunctionType, ModuleType
from weakref import WeakValueDictionary


cdef enum:
    NUMBER_BYTES = 32
    FLAT_KEYS = 8  # so that what such a record holds twice is not counted much too often
    FLAT_NUMBERS = 4096
    REMEMBERED_BYTES = 1024  # a shorter str or bytes is counted each time it is met
    SAMPLE_BYTES = 64 << 10  # about this much passes between two of a series that are weighed
    MOST_UNWEIGHED = 64

cdef tuple SHARED_KINDS = (type, ModuleType, CodeType, FrameType, Enum)  # no value has its own


cdef inline long long simple_size(value) except -2:
    # -1 unless it can hold nothing else.
    cdef long long number
    kind = type(value)
    if kind is str:
        return 64 + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value)
    if kind is int:
        return <long long>NUMBER_BYTES if as_int64(<PyObject *>value, &number) else getsizeof(value)
    if kind is float or kind is bool or value is None:
        return NUMBER_BYTES
    if kind is bytes:
        return 48 + PyBytes_GET_SIZE(value)
    return -1


cdef inline bint are_numbers(list items) except -1:
    cdef long long number
    for item in items:
        if not (as_int64(<PyObject *>item, &number) or type(item) is float):
            return False
    return True


@cython.final
cdef class Scale:
    def __cinit__(self):
        self.bases = WeakValueDictionary()

    cpdef long long weigh(self, value, long long limit=LLONG_MAX) except -1:
        """Counting ends once it has passed `limit`."""
        cdef long long total = simple_size(value), size
        cdef list pending
        cdef bint opaque = False
        cdef dict seen = None  # it keeps them, so that their ids stay unique
        self.objects += 1
        if total >= 0:
            return total
        if type(value) is dict and (total := self.weigh_flat(value)) >= 0:
            return total
        total, pending, root = 0, [value], value
        while pending and total <= limit:
            value = pending.pop()
            kind = type(value)
            if kind is tuple:
                total, members = total + 48 + 8 * len(<tuple>value), value
            elif kind is list:
                size = len(<list>value)
                if are_numbers(<list>value):
                    total, self.objects = total + 64 + (9 + NUMBER_BYTES) * size, self.objects + size
                    continue
                total, members = total + 64 + 9 * size, tuple(<list>value)
            elif kind is dict:
                total, members = total + getsizeof(value), (*<dict>value, *(<dict>value).values())
            else:
                size, members = self.inspect(value)
                total += size
                if members is None:
                    opaque, members = True, ()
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
        return max(total, pickled_size(root)) if opaque and total <= limit else total

    cpdef long long estimate(self, value, long long limit) except -1:
        """The weight of the next of a series, of which it weighs only a sample while they are small."""
        if self.unweighed <= 0 or type(value) is bytes or type(value) is str:  # those cost nothing to weigh
            self.sample = self.weigh(value, limit)
            # The stride varies, so as not to keep in step with a pattern; and a heavy one is remembered for a while.
            self.stride = self.stride % MOST_UNWEIGHED + 1
            self.heaviest = max(self.sample, self.heaviest - self.heaviest // 256)
            self.unweighed = min(SAMPLE_BYTES // (self.heaviest + 1), self.stride)
        self.unweighed -= 1
        return self.sample

    cdef long long weigh_flat(self, dict record) except -2:
        # The usual record, quickly: -1 unless it is small, and holds only simple values and short lists of numbers.
        cdef long long total = 160 + 32 * len(record), objects = 0, key_size, size
        if len(record) > FLAT_KEYS:
            return -1
        for key, value in record.items():
            if (key_size := simple_size(key)) < 0:
                return -1
            if (size := simple_size(value)) < 0:
                if type(value) is not list or len(<list>value) > FLAT_NUMBERS or not are_numbers(<list>value):
                    return -1
                size, objects = 64 + (9 + NUMBER_BYTES) * len(<list>value), objects + len(<list>value)
            total += key_size + size
        self.objects += objects + 2 * len(record)
        return total

    cdef tuple inspect(self, value):
        # Its own size, and what it holds; None if only pickling its holder can tell.
        if isinstance(value, SHARED_KINDS):
            return 0, ()
        size, kind = object.__sizeof__(value), type(value)
        if kind is FunctionType:
            return size, (value.__closure__, value.__defaults__, value.__kwdefaults__)
        try:
            if hasattr(kind, "nbytes") and isinstance(nbytes := value.nbytes, int):
                base = value.obj if kind is memoryview else getattr(value, "base", None)
                size = max(size + nbytes, self.weigh_base(base))
                return size, (value.tolist(),) if getattr(getattr(value, "dtype", None), "hasobject", False) else ()
            members = [member for member in get_referents(value) if member is not kind]
            if isinstance(value, dict):
                members += value
            if not members or type(kind.__sizeof__) is not FunctionType:  # one in Python counts its members too
                size = getsizeof(value)
            if not members and size <= object.__sizeof__(value) + NUMBER_BYTES and kind.__module__ != "_thread":
                members = [value.__reduce_ex__(4)[1:3]]  # of an extension type that does not tell
            return size, tuple(members)
        except Exception:
            return size, None

    cdef long long weigh_base(self, base) except -1:
        # Only the first time, or each row of a model that is there anyway would weigh as much as all of it.
        cdef long long size = len(base) if isinstance(base, (bytes, bytearray)) else getattr(base, "nbytes", 0)
        if size <= REMEMBERED_BYTES or self.bases.get(id(base)) is base:
            return 0
        with suppress(TypeError):  # it takes no weak reference
            self.bases[id(base)] = base
        self.viewed += size
        return size


cdef long long pickled_size(value) except -1:
    import pickle

    buffers = []
    try:
        return len(pickle.dumps(value, 5, buffer_callback=buffers.append)) + sum([b.raw().nbytes for b in buffers])
    except Exception:
        return 0
