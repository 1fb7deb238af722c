cdef class SinkWriter:
    cdef public bint full, portable
    cdef public double load
    cdef public long long held_bytes
    cdef tuple _results

    cpdef add(self, result)
