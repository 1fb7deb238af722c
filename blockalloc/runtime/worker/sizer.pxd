cimport cython

cdef long long _SMALLEST_BYTES, _AUTOMATIC_BYTES, _GROWTH, _FASTEST_BYTES, _AHEAD_BYTES
cdef double _CALL_SECONDS, _FASTEST_CALL_SECONDS


cdef class BatchSizer:
    cdef readonly long long run_bytes, batch_bytes, ahead_bytes
    cdef long long _full, _largest
    cdef double _call_seconds
    cdef bint _adapts

    @cython.locals(fitting="long long", largest="long long")
    cpdef observe(self, long long nbytes, double seconds, double load)
    cpdef observe_nothing(self)
