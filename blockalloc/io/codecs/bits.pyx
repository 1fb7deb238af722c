"""Searching and copying at any bit, highest first in each byte."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset


def find_marks(bytes data not None, Py_ssize_t start, tuple marks not None):
    """Where these 48-bit marks begin, in bits and with the mark: in order, from byte `start` to 7 before the end."""
    cdef const uint8_t *bytes_ = <const uint8_t *>PyBytes_AS_STRING(data)
    cdef Py_ssize_t at = max(start, 0), stop = len(data) - 6
    cdef uint8_t suspects[1 << 13]  # a bit for each pair of bytes that follows the byte in which a mark begins
    cdef uint64_t mark, pair, word
    cdef int bit, index
    cdef list found = []
    memset(suspects, 0, sizeof(suspects))
    for mark in marks:
        for bit in range(8):
            pair = mark << 8 - bit >> 32 & 0xFFFF
            suspects[pair >> 3] |= 1 << (pair & 7)
    while at < stop:
        pair = bytes_[at + 1] << 8 | bytes_[at + 2]
        if suspects[pair >> 3] >> (pair & 7) & 1:
            word = 0
            for index in range(7):
                word = word << 8 | bytes_[at + index]
            for bit in range(8):
                mark = word >> 8 - bit & <uint64_t>0xFFFFFFFFFFFF
                if mark in marks:
                    found.append((8 * at + bit, mark))
        at += 1
    return found


def realign(bytes data not None, Py_ssize_t bit, Py_ssize_t nbytes):
    """`nbytes` bytes, made of the bits from `bit` on."""
    cdef Py_ssize_t index, first = bit // 8
    cdef int shift = bit % 8
    if bit < 0 or nbytes < 0 or first + nbytes + (shift > 0) > len(data):
        raise IndexError(f"{nbytes} bytes from bit {bit} of {len(data)} bytes")
    if not shift:
        return data[first:first + nbytes]
    cdef bytes out = PyBytes_FromStringAndSize(NULL, nbytes)
    cdef const uint8_t *source = <const uint8_t *>PyBytes_AS_STRING(data) + first
    cdef uint8_t *target = <uint8_t *>PyBytes_AS_STRING(out)
    for index in range(nbytes):
        target[index] = source[index] << shift | source[index + 1] >> 8 - shift
    return out
