cdef class Meter:
    cdef bint _timeline
    cdef double _epoch, _began, _busy
    cdef long long _bytes, _batches, _claims, _steals
    cdef list _intervals

    cpdef count(self, long long part, long long start, long long stop, long long batches, double began, double ended)
