"""The loops over single values on their way between Python and Arrow's buffers. They need nothing of pyarrow."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT32_MAX, int32_t, uint8_t
from libc.string cimport memcpy, memset

from blockalloc.core.integers cimport as_int64

import numpy as np


cdef enum:
    COPIED_DEPTH = 64  # what nests more deeply is refused later


cdef inline bint is_scalar(value) noexcept:
    return type(value) is str or type(value) is int or type(value) is float or value is None or type(value) is bool


cpdef object snapshot(value, plain, int depth=0):
    """A copy, of the types that `plain` gives, since a generator may change what it has given."""
    cdef dict fields
    cdef list items
    cdef Py_ssize_t index
    if type(value) is not dict and type(value) is not list:
        value = plain(value)
    if depth > COPIED_DEPTH:
        return value
    if type(value) is dict:
        fields = (<dict>value).copy()
        for key, item in fields.items():
            if not is_scalar(item):
                fields[key] = snapshot(item, plain, depth + 1)
        return fields
    if type(value) is list:
        items = (<list>value)[:]
        for index in range(len(items)):
            if not is_scalar(items[index]):
                items[index] = snapshot(items[index], plain, depth + 1)
        return items
    return value.copy() if isinstance(value, np.ndarray) else value


def types_of(list values not None):
    """set(map(type, values))"""
    cdef set found = set()
    latest = None
    for value in values:
        if type(value) is not latest:
            latest = type(value)
            found.add(latest)
    return found


def columns_of(list dicts not None, Py_ssize_t most):
    """The values of each key of some dicts or Nones, with None for what is missing. It stops beyond `most` keys."""
    cdef dict columns = {}
    cdef list column
    cdef Py_ssize_t row
    for row in range(len(dicts)):
        if dicts[row] is None:
            continue
        for key, value in (<dict?>dicts[row]).items():
            if (column := columns.get(key)) is None:
                column = columns[key] = [None] * len(dicts)
                if len(columns) > most:
                    return columns
            column[row] = value
    return columns


def validity_of(list values not None):
    """Arrow's bitmap of those that are not None; None if all are."""
    for value in values:
        if value is None:
            break
    else:
        return None
    bits = zeros((len(values) + 7) // 8)
    cdef uint8_t *out = <uint8_t *>PyBytes_AS_STRING(bits)
    cdef Py_ssize_t row
    for row in range(len(values)):
        out[row >> 3] |= (values[row] is not None) << (row & 7)
    return bits


def offsets_of(list values not None):
    """Arrow's offsets for the lengths of these, where None has none."""
    offsets = zeros(4 * (len(values) + 1))
    cdef int32_t *out = <int32_t *>PyBytes_AS_STRING(offsets)
    cdef Py_ssize_t row, total = 0, size
    for row in range(len(values)):
        value = values[row]
        if type(value) is str:
            PyUnicode_AsUTF8AndSize(value, &size)
            total += size
        elif value is not None:
            total += len(value)
        if total > INT32_MAX:
            raise OverflowError("one batch has over 2 GiB of it")
        out[row + 1] = total
    return offsets


def items_of(list lists not None):
    cdef list items = []
    for one in lists:
        if one is not None:
            items.extend(one)
    return items


def integers_in(list lists not None):
    """The buffer of all the items of these lists and Nones, if there are any and int64 holds each; else None."""
    cdef Py_ssize_t count = 0
    for one in lists:
        if one is not None:
            if not count and len(<list?>one) and type((<list>one)[0]) is not int:
                return None
            count += len(<list?>one)
    data = PyBytes_FromStringAndSize(NULL, 8 * count)
    cdef long long *out = <long long *>PyBytes_AS_STRING(data)
    for one in lists:
        if one is None:
            continue
        for item in <list>one:
            if not as_int64(<PyObject *>item, out):
                return None
            out += 1
    return data or None


def buffers_of(list values not None, kind):
    """Arrow's buffers, after the bitmap, for Nones and values of one `kind`. None for ints that int64 cannot hold."""
    cdef Py_ssize_t row, size, count = len(values)
    cdef const char *text
    offsets = offsets_of(values) if kind is str or kind is bytes else None
    if offsets is None:
        data = zeros((count + 7) // 8 if kind is bool else 8 * count)
    else:
        data = PyBytes_FromStringAndSize(NULL, (<int32_t *>PyBytes_AS_STRING(offsets))[count])
    cdef char *out = PyBytes_AS_STRING(data)
    for row in range(count):
        value = values[row]
        if value is None:
            continue
        if type(value) is not kind:
            raise TypeError(f"expected {kind}, not {type(value)}")
        if type(value) is int:
            if not as_int64(<PyObject *>value, <long long *>out + row):
                return None
        elif type(value) is float:
            (<double *>out)[row] = PyFloat_AS_DOUBLE(value)
        elif type(value) is bool:
            out[row >> 3] |= (value is True) << (row & 7)
        else:
            if type(value) is str:
                text = PyUnicode_AsUTF8AndSize(value, &size)
            else:
                text, size = PyBytes_AS_STRING(<bytes?>value), PyBytes_GET_SIZE(value)
            memcpy(out, text, size)
            out += size
    return [data] if offsets is None else [offsets, data]


cdef bytes zeros(Py_ssize_t size):
    """Always a new object, which may so be filled in."""
    cdef bytes data = PyBytes_FromStringAndSize(NULL, size)
    memset(PyBytes_AS_STRING(data), 0, size)
    return data
