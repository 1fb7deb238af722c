from blockalloc.runtime.worker.batches cimport BatchReader
from blockalloc.runtime.sinkwriter cimport SinkWriter
from blockalloc.runtime.worker.meter cimport Meter


cdef class Reporter:
    cdef readonly SinkWriter writer
    cdef readonly Meter meter
    cdef int _worker
    cdef bint _pickles, _heartbeat, _gradual, _unsound, _has_work
    cdef list _spans
    cdef dict _seek_points, _begun
    cdef object _job, _seek_point, _scale, _bad, _counts, _first_explained
    cdef long long _index, _start, _stop, _input_bytes, _retained_bytes, _block_bytes, _bad_bytes, _most_bytes
    cdef double _seconds, _longest_seconds, _packing_seconds, _next_report, _next_heartbeat, _born

    cpdef collect(self, result)
    cpdef add(self, long long index, long long start, long long stop, long long input_bytes, seek_point)
    cdef _add_span(self, long long index, long long start, long long stop, seek_point)
    cpdef report_if_due(self, double now, BatchReader batches, credit)
