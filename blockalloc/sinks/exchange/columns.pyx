"""From spilled rows straight to columns. Making Python objects of them would be most of the time of a Parquet save."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint16_t
from libc.string cimport memchr, memcmp, memcpy, memset

from blockalloc.sinks.exchange.entries cimport PLAIN_DATA, Entry, value_of
from blockalloc.sinks.exchange.growable cimport Growable, begin, byte_ptr, extend, put, put_byte, release
from blockalloc.sinks.exchange.plaindata cimport (
    BYTES_TAG, DICT_TAG, FALSE_TAG, FLOAT_TAG, INT32_TAG, INT64_TAG, LIST_TAG, NONE_TAG, TEXT_TAG, TRUE_TAG,
    UINT16S_TAG, take, take_count, take_tag,
)

from blockalloc.formats.batch import Column


cdef dict TYPES = {NONE_TAG: None, TRUE_TAG: bool, INT64_TAG: int, FLOAT_TAG: float, TEXT_TAG: str, BYTES_TAG: bytes}


@cython.final
@cython.internal
cdef class Builder:
    """One column. It is the buffer of its values. Each method that adds one is False if it does not fit."""

    cdef bytes name
    cdef int tag  # a key of TYPES, for its values or their items
    cdef bint has_lists
    cdef Growable present, offsets, values

    def __cinit__(self, bytes name):
        cdef int32_t first = 0
        self.name, self.tag = name, NONE_TAG
        begin(&self.present)
        begin(&self.offsets)
        begin(&self.values)
        put(&self.offsets, &first, sizeof(first))

    def __dealloc__(self):
        release(&self.present)
        release(&self.offsets)
        release(&self.values)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.values.data, self.values.size, 1, flags)

    cdef bint add(self, byte_ptr *at) except -1:
        cdef int tag = take_tag(at)
        cdef bint is_list = tag == LIST_TAG or tag == UINT16S_TAG
        if tag == NONE_TAG:
            self.pad(1)
        elif is_list != self.has_lists and (self.has_lists or self.tag != NONE_TAG):
            return False
        elif not (self.add_list(tag, at) if is_list else self.add_value(tag, at)):
            return False
        cdef Py_ssize_t count = self.values.size // 8 if self.has_lists else self.values.size
        cdef int32_t offset = <int32_t>count
        put(&self.offsets, &offset, sizeof(offset))
        put_byte(&self.present, tag != NONE_TAG)
        return count <= INT32_MAX

    cdef bint add_list(self, int tag, byte_ptr *at) except -1:
        cdef Py_ssize_t index, count = take_count(at)
        cdef uint16_t narrow
        self.has_lists = True
        if tag == LIST_TAG:
            for _ in range(count):
                tag = take_tag(at)
                if not (INT32_TAG <= tag <= FLOAT_TAG and self.add_value(tag, at)):
                    return False
            return True
        if not self.admits(INT64_TAG):
            return False
        cdef int64_t *out = <int64_t *>extend(&self.values, count * sizeof(int64_t))
        cdef byte_ptr first = at[0]
        for index in range(count):
            memcpy(&narrow, first + index * sizeof(narrow), sizeof(narrow))
            out[index] = narrow
        at[0] += count * sizeof(narrow)
        return True

    cdef bint add_value(self, int tag, byte_ptr *at) except -1:
        cdef int32_t narrow
        cdef int64_t wide
        cdef Py_ssize_t size = 8
        if tag > BYTES_TAG or not self.admits(TRUE_TAG if tag == FALSE_TAG else INT64_TAG if tag == INT32_TAG else tag):
            return False
        if tag <= TRUE_TAG:
            put_byte(&self.values, tag == TRUE_TAG)
        elif tag == INT32_TAG:
            take(at, &narrow, sizeof(narrow))
            wide = narrow
            put(&self.values, &wide, sizeof(wide))
        else:
            size = take_count(at) if tag >= TEXT_TAG else size
            take(at, extend(&self.values, size), size)
        return True

    cdef inline bint admits(self, int tag) except -1:
        if self.tag == NONE_TAG:
            self.tag = tag
            self.pad(self.present.size)
        return self.tag == tag

    cdef int pad(self, Py_ssize_t rows) except -1:
        # A None takes room only among values of one width.
        cdef Py_ssize_t width = 1 if self.tag == TRUE_TAG else 8 if INT64_TAG <= self.tag <= FLOAT_TAG else 0
        if not self.has_lists:
            memset(extend(&self.values, rows * width), 0, rows * width)
        return 0

    cdef object column(self):
        if has_surrogate(self.name, len(self.name)):
            return None
        if self.tag == TEXT_TAG and has_surrogate(self.values.data, self.values.size):
            return None
        name = PyUnicode_DecodeUTF8(self.name, len(self.name), NULL)
        present, offsets = self.present.data[:self.present.size], self.offsets.data[:self.offsets.size]
        return Column(name, TYPES[self.tag], self.has_lists, present, offsets, memoryview(self))


cdef bint has_surrogate(byte_ptr text, Py_ssize_t size) noexcept:
    cdef byte_ptr end = text + size
    while (text := <byte_ptr>memchr(text, 0xED, end - text)) != NULL:
        text += 1
        if text[0] >= 0xA0:
            return True
    return False


def columns_in(const unsigned char[::1] data not None, Py_ssize_t most):
    """The columns of some entries; None unless all are dicts with the same keys, each with one type of Column."""
    cdef list builders = []
    cdef Builder builder
    cdef Py_ssize_t index, count, size, start = 0
    cdef byte_ptr at
    cdef Entry entry
    while start < data.shape[0]:
        entry = <Entry>&data[start]
        at = value_of(entry).data
        if entry.kind != PLAIN_DATA or take_tag(&at) != DICT_TAG:
            return None
        if not 0 < (count := take_count(&at)) <= most or (start and count != len(builders)):
            return None
        for index in range(count):
            if take_tag(&at) != TEXT_TAG:
                return None
            size = take_count(&at)
            if not start:
                builders.append(Builder(at[:size]))
            builder = <Builder>builders[index]
            if size != len(builder.name) or memcmp(at, <byte_ptr>builder.name, size):
                return None
            at += size
            if not builder.add(&at):
                return None
        start += entry.size
    columns = [(<Builder>each).column() for each in builders]
    return columns if columns and all(columns) else None
