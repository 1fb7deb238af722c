cimport cython

from blockalloc.runtime.worker.batches cimport BatchReader
from blockalloc.runtime.shared.control cimport WorkerControl
from blockalloc.runtime.worker.reporter cimport Reporter


cdef class Scanner:
    cdef object _job, _fn, _size_of, _init, _state, _credit, _helper, _should_stop, _location, _turn, _batch
    cdef object _chain, _steps, _window, _remainders, _limit, _interruption
    cdef list _held
    cdef long long _worker_memory, _slice_length
    cdef double _slice_seconds
    cdef int _worker
    cdef bint _holding, _claiming, _outgrown, _stuck, _pickles, _is_timed
    cdef BatchReader _batches
    cdef WorkerControl _control
    cdef Reporter _reporter

    @cython.locals(began=double, now=double, idle=double, busy=bint)
    cdef _scan_until_report(self)
    cdef _read(self)
    cpdef _collect(self, batch)
    cdef bint _hold(self, long long part, long long start, long long stop) except -1
    cdef bint _is_stopped(self) except -1

    @cython.locals(now=double)
    cdef bint _deal_with_batch(self, double began) except -1

    @cython.locals(now=double)
    cdef double _observe(self, long long nbytes, double began, bint shared) except -1

    @cython.locals(nbytes="long long", began=double)
    cdef double _call(self, batch, long long index, bint shared) except -1
