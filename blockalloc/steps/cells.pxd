cimport cython


@cython.final
cdef class Item:
    cdef public Cell cell
    cdef public Item next
    cdef public long long kind, step, weight
    cdef public tuple path, base
    cdef public object value


@cython.final
cdef class Cell:
    cdef public long long part, start, offset, record_stop, stop, unfinished, weight
    cdef public object source, data, line, progress, poison, open_at, receipts
    cdef public Item first, last
    cdef public bint seen

    cpdef Item append(self, long long kind, long long step, tuple path, value)
    cpdef bint is_finished(self) except -1
    cpdef bint has_finished_front(self) except -1
