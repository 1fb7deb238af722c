cdef long long _IN_ARCHIVE


cdef class Part:
    cdef readonly str path
    cdef readonly long long size, origin, end, block_bytes

    cpdef long long count_blocks(self, long long start, long long stop, long long padding) except -1
    cpdef long long block_offset(self, long long start, long long stop, long long index) except -1
    cpdef long long run_blocks(self, long long run_bytes) except -1
    cpdef long long known_bytes(self, long long start, long long stop) except -1
    cpdef long long next_read_bytes(self, long long start, long long stop) except -1


cdef class SeekablePart(Part):
    cpdef long long count_blocks(self, long long start, long long stop, long long padding) except -1
    cpdef long long block_offset(self, long long start, long long stop, long long index) except -1
    cpdef long long run_blocks(self, long long run_bytes) except -1
    cpdef long long next_read_bytes(self, long long start, long long stop) except -1


cdef class SequentialPart(Part):
    cpdef long long count_blocks(self, long long start, long long stop, long long padding) except -1
    cpdef long long block_offset(self, long long start, long long stop, long long index) except -1
    cpdef long long run_blocks(self, long long run_bytes) except -1


cdef class PipePart(SequentialPart):
    cpdef long long count_blocks(self, long long start, long long stop, long long padding) except -1
