cimport cython

from blockalloc.formats.pieces cimport RecordCursor
from blockalloc.steps.runner cimport Account


@cython.final
cdef class Item:
    cdef public Cell cell
    cdef public Item next
    cdef public long long kind, step, weight
    cdef public tuple path, base
    cdef public object value

    @cython.locals(rest=Item)
    cpdef Item split(self)


@cython.locals(item=Item)
cdef Item _new_item(Cell cell, long long kind, long long step, tuple path, value)


@cython.final
cdef class Cell:
    cdef public long long part, start, offset, record_stop, stop, unfinished, weight
    cdef public object source, data, line, progress, poison, open_at, receipts
    cdef public Item first, last
    cdef public bint seen

    cpdef Item append(self, long long kind, long long step, tuple path, value)
    cpdef bint is_finished(self) except -1
    cpdef bint has_finished_front(self) except -1

    @cython.locals(item=Item)
    cpdef take_front(self, Account account, Py_ssize_t steps, list items, list outputs)


@cython.final
cdef class _ItemCursor(RecordCursor):
    cdef list _items
    cdef Py_ssize_t _index
    cdef Item _latest

    @cython.locals(item=Item, cell=Cell)
    cpdef bytes data(self)
