cimport cython

from blockalloc.core.weights cimport Scale
from blockalloc.steps.cells cimport Cell, Item


@cython.final
cdef class Contents:
    cdef public list cells, seconds
    cdef public object fatal
    cdef public long long fresh_bytes
    cdef public bint has_news
    cdef object _chain, _runs, _fronts
    cdef Scale _scale
    cdef double _next_front, _next_aging

    cpdef output(self, Item item)
    cpdef finish(self, Item item, long long kind, long long step, value)
