cimport cython

from blockalloc.steps.cells cimport Cell
from blockalloc.steps.contents cimport Contents
from blockalloc.steps.loop cimport RecordLoop
from blockalloc.steps.runner cimport Account, Runner


@cython.final
cdef class Intake:
    cdef Contents _contents
    cdef Cell _latest
    cdef object _dispatcher, _station
    cdef dict _open

    @cython.locals(
        cell=Cell, loop=RecordLoop, steps=Runner, account=Account, begun=dict, poison=dict, count="long long",
        excess="long long", backlog="long long", index="long long",
    )
    cpdef feed(self, object slice, start, seconds, long long most=*)

    @cython.locals(cell=Cell)
    cdef _detach(self, list new, source)
