from blockalloc.allocator.mapping cimport Mapping


cdef size_t _STOP, _PART, _SPAN_START, _SPAN_STOP, _CALL, _RECORD, _WORDS_PER_ROW


cdef class WorkerControl:
    cdef Mapping _words
    cdef size_t _row, _calls

    cpdef bint stopped(self) except -1
    cpdef announce(self, long long part, long long start, long long stop, bint calling)
    cpdef end_call(self)
