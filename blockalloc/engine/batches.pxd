from blockalloc.engine.claims cimport Claims
from blockalloc.engine.sizer cimport BatchSizer
from blockalloc.inputs.buffer cimport ReadBuffer
from blockalloc.inputs.readers cimport Reader


cdef class BatchReader:
    cdef public tuple counted
    cdef readonly object plan
    cdef readonly BatchSizer sizer
    cdef readonly Claims claims
    cdef readonly long long index, start, stop, span_stop, stored_start, stored_stop, input_bytes
    cdef readonly object entry
    cdef readonly bint exclusive
    cdef readonly dict notices
    cdef dict _entries
    cdef ReadBuffer _buffer
    cdef Reader _reader
    cdef long long _open_index
    cdef bint _at_span_start

    cpdef bint advance(self) except -1
    cpdef read(self)
