cimport cython

from blockalloc.engine.batches cimport BatchReader
from blockalloc.engine.collector cimport Collector
from blockalloc.engine.control cimport WorkerControl
from blockalloc.engine.meter cimport Meter


cdef class Scanner:
    cdef object _job, _fn, _init, _state, _credit, _should_stop, _location, _turn
    cdef int _worker
    cdef bint _pickles, _heartbeat, _unsound, _gradual
    cdef BatchReader _batches
    cdef WorkerControl _control
    cdef Collector _collector
    cdef Meter _meter
    cdef list _unreported
    cdef long long _index, _start, _stop, _input_bytes, _block_bytes
    cdef double _report_seconds, _longest_report_seconds, _next_report, _next_heartbeat, _packing_seconds

    @cython.locals(began=double, called=double, now=double)
    cdef _scan(self)
    cdef bint _is_stopped(self) except -1

    @cython.locals(start="long long", stop="long long", now=double)
    cdef double _call(self, batch, double began) except -1
    cdef _add_unreported(self, long long index, long long start, long long stop)
