cimport cython

from blockalloc.engine.batches cimport BatchReader
from blockalloc.engine.control cimport WorkerControl
from blockalloc.engine.reporter cimport Reporter


cdef class Scanner:
    cdef object _job, _fn, _init, _state, _credit, _helper, _should_stop, _location, _turn, _batch
    cdef int _worker
    cdef bint _holding, _claiming
    cdef BatchReader _batches
    cdef WorkerControl _control
    cdef Reporter _reporter

    @cython.locals(began=double, now=double, idle=double)
    cdef _scan(self)
    cdef _read(self)
    cdef bint _is_stopped(self) except -1

    @cython.locals(start="long long", stop="long long", began=double, now=double)
    cdef double _call(self, batch, long long index, bint shared) except -1
