"""Records of the built-in types as bytes, several times as fast as pickle, which takes all others.

It gives back exactly what pickle would, so it declines a subclass, and a record that holds one object twice.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_DecodeUTF8, PyUnicode_GET_LENGTH
from libc.stdint cimport INT32_MAX, INT32_MIN, UINT16_MAX, int32_t, uint16_t, uint32_t
from libc.string cimport memcpy

from blockalloc.core.integers cimport as_int64
from blockalloc.sinks.exchange.growable cimport Growable, byte_ptr, extend, put, put_byte


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *value)
    bint PyUnicode_IS_ASCII(object text)
    bint PyLong_CheckExact(PyObject *value)


cdef enum:
    MOST_DEPTH = 32
    MOST_SHARED = 64  # objects in one record to which something else refers too
    COPIED_LENGTH = 64  # shorter text is written each time that it is met

cdef struct Shared:
    int count
    PyObject *objects[MOST_SHARED]

cdef tuple UINT16S = tuple(range(UINT16_MAX + 1))  # making and freeing ints would be most of the time


cdef bint put_plain(Growable *out, value) except -1:
    """False, with nothing written, if it is not plain."""
    cdef Shared shared
    cdef Py_ssize_t start = out.size
    shared.count = 0
    if put_any(out, <PyObject *>value, &shared, 0):
        return True
    out.size = start
    return False


cdef bint put_any(Growable *out, PyObject *borrowed, Shared *shared, int depth) except -1:
    cdef bint is_shared = Py_REFCNT(borrowed) > 1  # before a reference is taken here
    cdef object value = <object>borrowed
    cdef double real
    if type(value) is int:
        return put_integer(out, value)
    if type(value) is str or type(value) is bytes:
        return not (is_shared and len(value) >= COPIED_LENGTH and may_repeat(borrowed, shared)) and put_text(out, value)
    if type(value) is float:
        real = value
        put_byte(out, FLOAT_TAG)
        put(out, &real, sizeof(real))
        return True
    if value is None or type(value) is bool:
        put_byte(out, NONE_TAG if value is None else TRUE_TAG if value else FALSE_TAG)
        return True
    if not (type(value) is dict or type(value) is list or type(value) is tuple):
        return False
    if depth > MOST_DEPTH or len(value) > INT32_MAX or (is_shared and may_repeat(borrowed, shared)):
        return False
    return put_dict(out, value, shared, depth + 1) if type(value) is dict else put_items(out, value, shared, depth + 1)


cdef inline bint may_repeat(PyObject *value, Shared *shared) noexcept:
    cdef int index
    for index in range(shared.count):
        if shared.objects[index] == value:
            return True
    if shared.count == MOST_SHARED:
        return True
    shared.objects[shared.count] = value
    shared.count += 1
    return False


cdef inline int put_head(Growable *out, int tag, uint32_t count) except -1:
    put_byte(out, tag)
    put_byte(out, min(count, <uint32_t>LONG_COUNT))
    return put(out, &count, sizeof(count)) if count >= LONG_COUNT else 0


cdef inline bint put_integer(Growable *out, value) except -1:
    cdef long long wide
    if not as_int64(<PyObject *>value, &wide):
        return False
    cdef int32_t narrow = <int32_t>wide
    if INT32_MIN <= wide <= INT32_MAX:
        put_byte(out, INT32_TAG)
        put(out, &narrow, sizeof(narrow))
    else:
        put_byte(out, INT64_TAG)
        put(out, &wide, sizeof(wide))
    return True


cdef inline bint put_text(Growable *out, value) except -1:
    cdef int tag = TEXT_TAG if type(value) is str else BYTES_TAG
    cdef const void *data
    cdef Py_ssize_t size
    if tag == TEXT_TAG and PyUnicode_IS_ASCII(value):
        data, size = PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value)
    else:
        value = (<str>value).encode("utf-8", "surrogatepass") if tag == TEXT_TAG else value
        data, size = PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value)
    if size > INT32_MAX:
        return False
    put_head(out, tag, size)
    put(out, data, size)
    return True


cdef bint put_dict(Growable *out, value, Shared *shared, int depth) except -1:
    cdef Py_ssize_t place = 0
    cdef PyObject *key
    cdef PyObject *item
    put_head(out, DICT_TAG, len(<dict>value))
    while PyDict_Next(value, &place, &key, &item):
        if not (put_any(out, key, shared, depth) and put_any(out, item, shared, depth)):
            return False
    return True


cdef bint put_items(Growable *out, value, Shared *shared, int depth) except -1:
    cdef Py_ssize_t index, count = PySequence_Fast_GET_SIZE(value)
    if type(value) is list and count and PyLong_CheckExact(PyList_GET_ITEM(value, 0)) and put_uint16s(out, value):
        return True
    put_head(out, LIST_TAG if type(value) is list else TUPLE_TAG, count)
    for index in range(count):
        if not put_any(out, PySequence_Fast_GET_ITEM(value, index), shared, depth):
            return False
    return True


cdef bint put_uint16s(Growable *out, list items) except -1:
    cdef Py_ssize_t index, start = out.size, count = len(items)
    cdef long long wide
    cdef uint16_t narrow
    put_head(out, UINT16S_TAG, count)
    extend(out, count * sizeof(narrow))
    cdef unsigned char *first = out.data + out.size - count * sizeof(narrow)
    for index in range(count):
        if not (as_int64(PyList_GET_ITEM(items, index), &wide) and 0 <= wide <= UINT16_MAX):
            out.size = start
            return False
        narrow = <uint16_t>wide
        memcpy(first + index * sizeof(narrow), &narrow, sizeof(narrow))
    return True


cdef object load_plain(byte_ptr data):
    """Its run's checksum has vouched for the bytes."""
    return take_any(&data)


cdef object take_any(byte_ptr *at):
    cdef unsigned char tag = take_tag(at)
    cdef int32_t narrow
    cdef long long wide
    cdef double real
    if tag == INT32_TAG:
        take(at, &narrow, sizeof(narrow))
        return narrow
    if tag == INT64_TAG:
        take(at, &wide, sizeof(wide))
        return wide
    if tag == FLOAT_TAG:
        take(at, &real, sizeof(real))
        return real
    if tag <= TRUE_TAG:
        return None if tag == NONE_TAG else tag == TRUE_TAG
    cdef uint32_t count = take_count(at)
    if tag == TEXT_TAG or tag == BYTES_TAG:
        at[0] += count
        if tag == TEXT_TAG:
            return PyUnicode_DecodeUTF8(<const char *>at[0] - count, count, "surrogatepass")
        return (at[0] - count)[:count]
    if tag == DICT_TAG:
        return take_dict(at, count)
    items = take_list(at, count, tag == UINT16S_TAG)
    return tuple(items) if tag == TUPLE_TAG else items


cdef dict take_dict(byte_ptr *at, Py_ssize_t count):
    cdef dict fields = {}
    for _ in range(count):
        key = take_any(at)
        fields[key] = take_any(at)
    return fields


cdef list take_list(byte_ptr *at, Py_ssize_t count, bint has_uint16s):
    cdef list items = PyList_New(count)
    cdef Py_ssize_t index
    cdef uint16_t number
    for index in range(count):
        if has_uint16s:
            take(at, &number, sizeof(number))
            item = UINT16S[number]
        else:
            item = take_any(at)
        Py_INCREF(item)
        PyList_SET_ITEM(items, index, item)
    return items
