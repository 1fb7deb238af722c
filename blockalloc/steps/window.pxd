cimport cython

from blockalloc.steps.cells cimport Item
from blockalloc.steps.contents cimport Contents
from blockalloc.steps.runner cimport Runner, Watch
from blockalloc.steps.station cimport Station


@cython.final
cdef class Window:
    cdef readonly Contents contents
    cdef readonly object dispatcher, intake
    cdef object _chain, _heeded
    cdef tuple _watches

    @cython.locals(item=Item, rest=Item, steps=Runner, watch=Watch, enough="long long", deadline=double)
    cdef bint _pass_on(self, Station station, Station following) except -1
    cdef _deliver(self, Item item, tuple path, record, Station following)
