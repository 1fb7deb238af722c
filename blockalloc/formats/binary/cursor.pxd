from blockalloc.io.readers cimport Cursor


cdef class FixedCursor(Cursor):
    cdef long long _record_bytes

    cpdef long long first_record(self, long long start, long long stop) except -1
    cpdef long long load_records(self, long long record, long long target) except -1
    cpdef long long cut(self, long long record, long long end, long long limit) except -1
    cpdef batch(self, long long start, long long stop)
