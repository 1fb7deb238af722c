"""A dict of partial values that knows roughly how much memory it takes."""

cimport cython
from cpython.dict cimport PyDict_SetDefault

from blockalloc.core.weights cimport Scale

from collections.abc import Iterable

from blockalloc.sinks.fold import combine_checked


cdef enum:
    ENTRY_BYTES = 64   # a dict's slot with its spare room
    NUMBER_BYTES = 32
    SAMPLE_MERGES = 16


@cython.final
cdef class Table:
    """Each value that is merged in is charged as if it were kept. When the charges pass the limit, all is weighed.

    `combine` may add more than it is given, so now and then a merge is weighed before and after.
    """

    cdef dict values
    cdef object combine
    cdef Scale scale
    cdef long long limit, viewed_before
    cdef long long unsampled, sample_after  # merges
    cdef bint merged  # since the last weighing, so that the estimate may be too high
    cdef readonly long long estimate

    def __cinit__(self, combine, limit):
        self.values = {}
        self.combine = combine
        self.scale = Scale()
        self.limit = min(limit, 1 << 60)

    def __len__(self):
        return len(self.values)

    def add(self, pairs, overflow=None):
        """Merge in a mapping, an iterable of pairs, or None. `overflow` must drain the table, if they are too many."""
        cdef Py_ssize_t count
        cdef long long size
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
            count = len(self.values)
            earlier = <object>PyDict_SetDefault(self.values, key, value)
            if len(self.values) > count:
                self.estimate += ENTRY_BYTES + self.scale.weigh(key) + self.scale.weigh(value)
            elif type(earlier) is int or type(earlier) is float:
                self.values[key] = value = self.combine(earlier, value)
                if (size := self.scale.weigh(value)) > NUMBER_BYTES:
                    self.estimate += max(0, size - self.scale.weigh(earlier))
            else:
                self.merge(key, earlier, value)
            if self.estimate > self.limit + self.limit // 2 and overflow is not None and self.is_full():
                overflow()

    cdef int merge(self, key, earlier, value) except -1:
        cdef long long size = self.scale.weigh(value), before, objects
        self.estimate += size
        self.merged = True
        self.unsampled += 1
        if self.unsampled < self.sample_after:
            self.values[key] = combine_checked(self.combine, earlier, value)
            return 0
        objects, before = self.scale.objects, self.scale.weigh(earlier)
        self.values[key] = value = combine_checked(self.combine, earlier, value)
        self.estimate += max(0, self.scale.weigh(value) - before - size) * self.unsampled
        self.unsampled, self.sample_after = 0, max(<long long>SAMPLE_MERGES, self.scale.objects - objects)
        return 0

    def is_full(self):
        if self.estimate <= self.limit:
            return False
        if not self.merged:
            return True
        self.estimate = self.scale.viewed - self.viewed_before
        for key, value in self.values.items():
            self.estimate += ENTRY_BYTES + self.scale.weigh(key) + self.scale.weigh(value)
        self.merged = False
        return 2 * self.estimate > self.limit  # else half the limit is charged before the next walk, so it is linear

    def drain(self):
        """Empty the table, and return what it held."""
        values, self.values = self.values, {}
        self.estimate, self.viewed_before = 0, self.scale.viewed
        self.merged = False
        return values


cdef not_pairs(value):
    return TypeError(f"aggregate() needs fn to return a mapping or (key, value) pairs, but found {value!r:.60}")
