cimport cython


@cython.final
cdef class Scale:
    cdef readonly long long objects  # how many have been weighed, which is what that has cost

    cpdef long long weigh(self, value, long long limit=*) except -1
