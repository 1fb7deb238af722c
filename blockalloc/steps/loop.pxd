cimport cython

from blockalloc.core.weights cimport Scale
from blockalloc.formats.pieces cimport RecordCursor
from blockalloc.formats.text.splitter cimport Records
from blockalloc.steps.runner cimport Account, Runner


@cython.final
cdef class RecordLoop(RecordCursor):
    cdef object records
    cdef Records text                # the same, if they are text
    cdef readonly Runner runner
    cdef readonly Account account
    cdef long long start, record_bytes, deadline, most
    cdef readonly long long stop
    cdef long long known_stop        # of the latest record, or -1 if `text` must be asked
    cdef readonly bint in_hand       # the latest record is in a step, or is the one that was handed out last
    cdef readonly tuple progress
    cdef readonly list skipped       # the start and stop of each bad record
    cdef readonly object error       # of the record at `stop`
    cdef bint skips, halted
    cdef dict poison, begun          # by offset
    cdef set left_out
    cdef const long long[::1] wanted
    cdef Py_ssize_t next_wanted
    cdef bint selects
    cdef object peeked
    cdef list settled                # reversed
    cdef Scale scale                 # only if a step expands
    cdef long long weight, record_weight, pause_at

    cpdef pause(self)
    cpdef object pull(self, bint same_record)
    cdef inline object compute(self)
    cdef reject_pending(self)
    cdef inline object read(self)
    cdef bint reach_wanted(self) except -1
    cdef begin_record(self)
    cdef inline int weigh(self, record) except -1
    cdef reject(self, raised)
    cdef void spare_explanations(self) noexcept
