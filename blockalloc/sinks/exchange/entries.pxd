# An entry is one record in a run: a Header, a key, an origin, perhaps an extra value with its length, and a value.
# The key ends with the record's position, so no two records have the same. Checkpoints keep runs: none of this may
# change. Numbers in headers and values are in the machine's byte order.

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from blockalloc.sinks.exchange.growable cimport Growable, byte_ptr

cdef enum:  # the kinds of value
    ABSENT
    MARKER  # it cancels the entries that have its key
    BYTES_LINE, TEXT_LINE, JSON_TEXT  # the line that the record was read from, and which gives it again
    BYTES, TEXT, INTEGER, REAL, PICKLE
    PLAIN_DATA  # as plaindata.pxd describes

cdef packed struct Header:
    uint32_t size  # of the whole entry
    uint32_t key_size
    uint8_t position_size
    uint8_t origin_size  # 0 if the origin is the position
    uint8_t kind
    uint8_t extra_kind  # the extra is a group's key, or a line that does not give its record again

ctypedef const Header *Entry

cdef struct Field:
    byte_ptr data
    Py_ssize_t size


cdef inline byte_ptr key_of(Entry entry) noexcept nogil:
    return <byte_ptr>entry + sizeof(Header)


cdef inline Entry entry_after(Entry entry) noexcept nogil:
    return <Entry>(<byte_ptr>entry + entry.size)


cdef inline Field position_of(Entry entry) noexcept:
    cdef Field field
    field.data, field.size = key_of(entry) + entry.key_size - entry.position_size, entry.position_size
    return field


cdef inline Field origin_of(Entry entry) noexcept:
    # Its part and offset in the job's input, and its path in each stage since.
    cdef Field field = position_of(entry)
    if entry.origin_size:
        field.data, field.size = field.data + field.size, entry.origin_size
    return field


cdef inline Field extra_of(Entry entry) noexcept:
    cdef Field field
    cdef uint32_t size = 0
    field.data = key_of(entry) + entry.key_size + entry.origin_size
    if entry.extra_kind:
        memcpy(&size, field.data, 4)
        field.data += 4
    field.size = size
    return field


cdef inline Field value_of(Entry entry) noexcept:
    cdef Field field = extra_of(entry)
    field.data += field.size
    field.size = <byte_ptr>entry_after(entry) - field.data
    return field


cdef inline uint64_t key_word(Entry entry, Py_ssize_t depth) noexcept nogil:
    # Eight bytes of the key, as a number, with zeros beyond its end.
    cdef byte_ptr at = key_of(entry) + depth
    cdef Py_ssize_t left = entry.key_size - depth, index
    cdef uint64_t word = 0
    if left >= 8:
        return (
            <uint64_t>at[0] << 56 | <uint64_t>at[1] << 48 | <uint64_t>at[2] << 40 | <uint64_t>at[3] << 32
            | <uint64_t>at[4] << 24 | <uint64_t>at[5] << 16 | <uint64_t>at[6] << 8 | at[7]
        )
    for index in range(left):
        word |= <uint64_t>at[index] << 56 - 8 * index
    return word


cdef inline Py_ssize_t compare_key(Entry entry, byte_ptr key, Py_ssize_t size) noexcept nogil:
    cdef int order = memcmp(key_of(entry), key, min(<Py_ssize_t>entry.key_size, size))
    return order if order else <Py_ssize_t>entry.key_size - size


cdef inline bint share_prefix(Entry first, Entry second, Py_ssize_t size) noexcept nogil:
    return memcmp(key_of(first), key_of(second), size) == 0


@cython.final
cdef class ValueWriter:
    cdef readonly dict classes  # that its pickles refer to
    cdef list chunks
    cdef object pickler

    # Each returns the value's kind.
    cdef int put_value(self, Growable *out, value) except -1
    cdef int put_extra(self, Growable *out, value) except -1
    cdef int put_pickle(self, Growable *out, value) except -1


cdef object load(int kind, Field field)
