cdef class Collector:
    cdef public bint full
    cdef public double load

    cpdef add(self, result)
