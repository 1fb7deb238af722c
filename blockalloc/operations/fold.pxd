from blockalloc.engine.collector cimport Collector


cdef class Fold(Collector):
    cdef object _combine
    cdef list _sizes
    cdef readonly list partials

    cpdef add(self, result)


cpdef combine_checked(combine, first, second)
