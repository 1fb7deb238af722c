cimport cython

from blockalloc.allocator.mapping cimport Mapping


cdef size_t _STOP, _PART, _SPAN_START, _SPAN_STOP, _CALL, _HELD, _SENT
cdef size_t _TABLE, _TABLE_WORDS, _MAX_HELD, _WORDS_PER_ROW


cdef class WorkerControl:
    cdef readonly bint full
    cdef Mapping _words
    cdef object _scan
    cdef size_t _row, _calls, _held, _sent, _table
    cdef long long _part, _start, _stop, _part_end

    cpdef bint stopped(self) except -1

    @cython.locals(words=Mapping, last=size_t, joins=bint)
    cpdef bint hold(self, long long part, long long start, long long stop) except -1
    cpdef announce(self, long long part, long long start, long long stop, bint calling)
    cpdef end_call(self)
