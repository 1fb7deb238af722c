cdef class Collector:
    cdef public bint full
    cdef public double load
    cdef public long long held_bytes

    cpdef add(self, result)
