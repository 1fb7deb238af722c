# Bytes that grow at their end. A few lie in the struct itself, so it must not be moved.

from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

ctypedef const unsigned char *byte_ptr

cdef struct Growable:
    unsigned char *data
    Py_ssize_t size, capacity
    unsigned char small[256]


cdef inline void begin(Growable *out) noexcept:
    out.data, out.size, out.capacity = &out.small[0], 0, sizeof(out.small)


cdef inline void release(Growable *out) noexcept:
    if out.data != &out.small[0]:
        PyMem_RawFree(out.data)
    begin(out)


cdef inline int reserve(Growable *out, Py_ssize_t capacity) except -1:
    cdef bint is_small = out.data == &out.small[0]
    cdef void *moved = PyMem_RawRealloc(NULL if is_small else out.data, capacity)
    if moved == NULL:
        raise MemoryError
    if is_small:
        memcpy(moved, out.data, out.size)
    out.data, out.capacity = <unsigned char *>moved, capacity
    return 0


cdef inline unsigned char *extend(Growable *out, Py_ssize_t size) except NULL:
    if out.size + size > out.capacity:
        reserve(out, out.size + out.size // 2 + size + 64)
    out.size += size
    return out.data + out.size - size


cdef inline int put(Growable *out, const void *data, Py_ssize_t size) except -1:
    memcpy(extend(out, size), data, size)
    return 0


cdef inline int put_byte(Growable *out, unsigned char byte) except -1:
    extend(out, 1)[0] = byte
    return 0


cdef inline int put_word(Growable *out, uint64_t word, int size) except -1:
    # Its last `size` bytes, the most significant first, so that bytes compare as numbers do.
    cdef unsigned char *at = extend(out, size)
    cdef int index
    for index in range(size):
        at[index] = <unsigned char>(word >> 8 * (size - 1 - index))
    return 0


cdef inline int put_natural(Growable *out, uint64_t number) except -1:
    # Its length and then its bytes, which also compare as numbers do.
    cdef int size = 0
    while size < 8 and number >> 8 * size:
        size += 1
    put_byte(out, size)
    return put_word(out, number, size)


cdef inline uint64_t take_natural(byte_ptr *at) noexcept:
    cdef uint64_t number = 0
    cdef int index
    for index in range(at[0][0]):
        number = number << 8 | at[0][1 + index]
    at[0] += 1 + at[0][0]
    return number
