from blockalloc.io.buffer cimport ByteSource, ReadBuffer


cdef long long _AHEAD_SLACK, _MAX_RUN_BYTES


cdef class Cursor:
    cdef public ReadBuffer buffer
    cdef public ByteSource source
    cdef public object layout
    cdef public long long origin

    cpdef long long first_record(self, long long start, long long stop) except -1
    cpdef long long load_records(self, long long record, long long target) except -1
    cpdef long long cut(self, long long record, long long end, long long limit) except -1
    cpdef batch(self, long long start, long long stop)


cdef class Reader:
    cdef public long long offset, stop, stored
    cdef public object layout, seek_point
    cdef public ByteSource source
    cdef public bint exclusive

    cpdef seek(self, long long start, long long stop, long long claim_stop, long long ahead_bytes)
    cpdef read(self, long long run_bytes, long long batch_bytes)


cdef class _CursorReader(Reader):
    cdef Cursor _cursor
    cdef long long _record, _end

    cpdef _next_batch(self, long long batch_bytes)


cdef class SeekableReader(_CursorReader):
    cdef long long _claim_stop, _ahead_stop

    cpdef seek(self, long long start, long long stop, long long claim_stop, long long ahead_bytes)
    cpdef read(self, long long run_bytes, long long batch_bytes)


cdef class SequentialReader(_CursorReader):
    cdef long long _size

    cpdef seek(self, long long start, long long stop, long long claim_stop, long long ahead_bytes)
    cpdef read(self, long long run_bytes, long long batch_bytes)


cdef class PipeReader(SequentialReader):
    cpdef read(self, long long run_bytes, long long batch_bytes)
