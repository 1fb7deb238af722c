cimport cython


@cython.final
cdef class Scale:
    cdef readonly long long objects  # how many have been weighed, which is what that has cost
    cdef readonly long long viewed   # bytes of the arrays and buffers that views have kept alive, each counted once
    cdef object bases
    cdef long long sample, heaviest, stride, unweighed  # these are for `estimate`

    cpdef long long weigh(self, value, long long limit=*) except -1
    cpdef long long estimate(self, value, long long limit) except -1
    cdef long long weigh_flat(self, dict record) except -2
    cdef tuple inspect(self, value)
    cdef long long weigh_base(self, base) except -1
