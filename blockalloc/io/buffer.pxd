from blockalloc.io.pages cimport Pages


cdef long long _OVERSIZED, _LOOK_AHEAD_BYTES
cdef double _UNADVISED_BYTES_PER_SECOND, _SPEED_SAMPLE_SECONDS


cdef class ByteSource:
    cdef public str name
    cdef public long long size
    cdef public bint live
    cdef object __weakref__

    cpdef bint fill(self, Pages pages, long long offset, long long count) except -1


cdef class ReadBuffer:
    cdef readonly ByteSource source
    cdef readonly Pages pages
    cdef readonly dict notices
    cdef readonly long long start, stop
    cdef readonly bint at_end
    cdef public object stream
    cdef Pages _spare
    cdef bint _advising
    cdef double _sample_began
    cdef long long _sample_bytes

    cpdef load(self, long long start, long long stop)
    cpdef view(self, long long start, long long stop)
    cpdef look_ahead(self, long long start, long long stop, long long claim_stop)


cdef bint _can_hold(Pages pages, long long size) noexcept
