cimport cython

from blockalloc.steps.cells cimport Item


@cython.final
cdef class Station:
    cdef readonly Py_ssize_t index, depth
    cdef readonly long long size, limit, backlog
    cdef readonly object step, runner, running
    cdef public object waiting, again, abandoned, results

    @cython.locals(item=Item, first=Item, items=list)
    cpdef tuple next_call(self, long long size, bint may_repeat)

    @cython.locals(item=Item)
    cpdef take_results(self, list items, results)

    @cython.locals(item=Item)
    cpdef bint may_have_poison(self, list items) except -1
