from blockalloc.runtime.sinkwriter cimport SinkWriter


cdef class Fold(SinkWriter):
    cdef object _combine
    cdef list _sizes
    cdef readonly list partials

    cpdef add(self, result)


cpdef combine_checked(combine, first, second)
