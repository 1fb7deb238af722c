"""The hash of `aggregate`'s keys, on which all processes agree. It only brings keys together: a dict tells them apart.

Python's own is salted for str, bytes and dates, and an address for None.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject_Hash
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport uint64_t

import datetime
import numbers
import sys

cdef uint64_t FNV_OFFSET = 0xCBF29CE484222325
cdef uint64_t FNV_PRIME = 0x100000001B3


cdef inline uint64_t hash_bytes(const void *data, Py_ssize_t length) noexcept:
    cdef uint64_t bits = FNV_OFFSET
    cdef Py_ssize_t index
    for index in range(length):
        bits = (bits ^ (<const unsigned char *>data)[index]) * FNV_PRIME
    return bits


cdef uint64_t stable_hash(key) except? 0:
    cdef uint64_t bits = FNV_OFFSET
    if isinstance(key, str):  # equal strings are stored with the same width
        return hash_bytes(PyUnicode_DATA(key), PyUnicode_GET_LENGTH(key) * PyUnicode_KIND(key))
    if type(key) is int:
        return PyObject_Hash(key)
    if isinstance(key, bytes):
        return hash_bytes(PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
    if isinstance(key, tuple):
        for item in key:
            bits = mix(bits + stable_hash(item))
        return bits
    if key is None:
        return 0
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(key, numpy.generic) and type(key.item()) is not type(key):
        return stable_hash(plain_value(key))
    if isinstance(key, numbers.Number):  # Python gives equal numbers one hash, but NaN its address
        return PyObject_Hash(key) if key == key else 0
    if isinstance(key, (datetime.date, datetime.time, datetime.timedelta)):
        return PyObject_Hash(microseconds(key)) if key == key else 0
    raise TypeError(
        f"aggregate() cannot use a key of type {type(key).__name__}; keys must be numbers, str, bytes, None, dates, "
        "times, NumPy scalars or tuples of those"
    )


cdef plain_value(scalar):
    if scalar.dtype.kind == "M":
        return scalar.astype("M8[us]").item()  # item() alone gives an int for nanoseconds
    if scalar.dtype.kind == "m" and not scalar.dtype.str.endswith(("8", "[Y]", "[M]")):
        return scalar.astype("m8[us]").item()
    if scalar.dtype.kind == "m" and scalar.dtype.str.endswith("[Y]"):
        return scalar.astype("m8[M]").item()
    return scalar.item()


cdef microseconds(moment):
    if isinstance(moment, datetime.timedelta):
        return (moment.days * 86400 + moment.seconds) * 1_000_000 + moment.microseconds
    total = moment.toordinal() * 86_400_000_000 if isinstance(moment, datetime.date) else 0
    if isinstance(moment, (datetime.datetime, datetime.time)):
        total += ((moment.hour * 60 + moment.minute) * 60 + moment.second) * 1_000_000 + moment.microsecond
        offset = (moment.replace(fold=0) if moment.fold else moment).utcoffset()  # equality ignores fold
        if offset is not None:
            total -= microseconds(offset)
    return total
