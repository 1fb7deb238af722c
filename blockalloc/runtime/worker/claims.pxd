from blockalloc.allocator.worker cimport RunTaker
from blockalloc.io.parts cimport Part


cdef class Claims:
    cdef readonly long long index, start, stop, claim_stop
    cdef readonly Part part
    cdef object _scan, _given

    cpdef bint advance(self, long long run_bytes) except -1


cdef class BlockClaims(Claims):
    cdef object _blocks
    cdef RunTaker _taker
    cdef long long _inherited, _inherited_stop, _gap_start, _gap_stop, _gap_first_block, _gap_stop_block

    cpdef bint advance(self, long long run_bytes) except -1


cdef class ClaimsAhead(Claims):
    cdef Claims _claims
    cdef object _buffer
    cdef bint _blocked

    cpdef bint advance(self, long long run_bytes) except -1
