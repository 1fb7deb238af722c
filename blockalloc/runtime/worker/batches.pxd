from blockalloc.runtime.worker.claims cimport Claims
from blockalloc.runtime.worker.sizer cimport BatchSizer
from blockalloc.io.buffer cimport ReadBuffer
from blockalloc.io.readers cimport Reader


cdef class BatchReader:
    cdef public tuple counted
    cdef readonly object scan
    cdef readonly BatchSizer sizer
    cdef readonly Claims claims
    cdef readonly long long index, start, stop, span_stop, stored_start, stored_stop, input_bytes
    cdef readonly object seek_point
    cdef readonly bint exclusive
    cdef readonly dict notices
    cdef dict _seek_points
    cdef ReadBuffer _buffer
    cdef Reader _reader
    cdef long long _open_index
    cdef bint _at_span_start

    cpdef bint advance(self) except -1
    cpdef read(self)
