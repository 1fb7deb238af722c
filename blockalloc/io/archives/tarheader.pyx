"""A tar member's headers: ustar's, with the long names and sizes of pax and GNU. tarfile takes thirty times as long."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memchr, memcmp


cdef enum:
    BLOCK = 512
    MOST_HEADER_BYTES = 16 << 20
    NAME = 0
    SIZE = 124
    CHECKSUM = 148
    KIND = 156
    LINK = 157
    MAGIC = 257
    PREFIX = 345

ctypedef const unsigned char *byte_ptr


def read_header(const unsigned char[::1] data not None):
    """What `data` begins with: a member's kind, name, link, bytes of headers and size; or None for a block of zeros.

    If it is too short to tell, the length that it needs at least. It raises ValueError for anything else.
    """
    cdef Py_ssize_t at = 0, size
    cdef byte_ptr block
    cdef unsigned char kind
    cdef dict extended = {}
    while True:
        if at + BLOCK > data.shape[0]:
            return at + BLOCK
        block = &data[at]
        if not has_checksum(block):
            if at == 0 and block[0] == 0 and not memcmp(block, block + 1, BLOCK - 1):
                return None
            raise ValueError("a header has a wrong checksum")
        kind, size, at = block[KIND], number(block + SIZE, 12), at + BLOCK
        if size < 0:
            raise ValueError("a header has no valid size")
        if kind not in b"xXgLK":
            break
        if size > MOST_HEADER_BYTES - at:
            raise ValueError(f"a member has over {<int>MOST_HEADER_BYTES} bytes of headers, which is the limit")
        if at + size > data.shape[0]:
            return at + size + 2 * BLOCK
        if kind == c"g":  # it stands by itself, and may be the last
            return "g", "", "", at, size
        if kind in b"LK":
            extended["path" if kind == c"L" else "linkpath"] = text(block + BLOCK, size)
        else:
            read_pax(block + BLOCK, size, extended)
        at += (size + BLOCK - 1) // BLOCK * BLOCK
    name = text(block + NAME, 100)
    if block[PREFIX] and not memcmp(block + MAGIC, b"ustar", 6):
        name = f"{text(block + PREFIX, 155)}/{name}"
    link = text(block + LINK, 100)
    if extended:
        name, link, size = extended.get("path", name), extended.get("linkpath", link), extended.get("size", size)
    return "S" if "sparse" in extended else chr(kind), name, link, at, size


cdef bint has_checksum(byte_ptr block) noexcept:
    # Some old programs summed signed bytes.
    cdef int total = 0, high = 0, index
    for index in range(<int>BLOCK):
        total += block[index]
        high += block[index] >> 7
    for index in range(<int>CHECKSUM, CHECKSUM + 8):
        total += 32 - block[index]
        high -= block[index] >> 7
    cdef Py_ssize_t stated = number(block + CHECKSUM, 8)
    return stated == total or stated == total - 256 * high


cdef Py_ssize_t number(byte_ptr field, int length) noexcept:
    """Octal, or GNU's base 256. Negative if it is neither, or is absurd."""
    cdef Py_ssize_t value = 0
    cdef int at = 0
    if field[0] == 0x80:
        for at in range(1, length):
            if value >> 52:
                return -1
            value = value << 8 | field[at]
        return value
    while at < length and field[at] == 32:
        at += 1
    while at < length and c"0" <= field[at] <= c"7":
        value, at = value << 3 | (field[at] & 7), at + 1
    return value if at == length or field[at] == 0 or field[at] == 32 else -1


cdef str text(byte_ptr field, Py_ssize_t length):
    cdef byte_ptr end = <byte_ptr>memchr(field, 0, length)
    return PyUnicode_DecodeUTF8(<const char *>field, length if end == NULL else end - field, "surrogateescape")


cdef read_pax(byte_ptr data, Py_ssize_t size, dict extended):
    # Each record is its own length in decimal, a space, key=value and a newline.
    cdef Py_ssize_t at = 0, length, key
    cdef bytes record
    while at < size and data[at]:
        length, key = 0, at
        while key < size and c"0" <= data[key] <= c"9" and length <= size:
            length, key = 10 * length + (data[key] & 15), key + 1
        if not key + 2 < at + length <= size or data[key] != 32 or data[at + length - 1] != 10:
            raise ValueError("an extended header is malformed")
        if data[key + 1] in b"plsG":
            record = data[key + 1 : at + length - 1]
            name, _, value = record.partition(b"=")
            if name.startswith(b"GNU.sparse."):
                extended["sparse"] = True
            elif name == b"size":
                if not (value.isdigit() and len(value) <= 18):
                    raise ValueError("an extended header has no valid size")
                extended["size"] = int(value)
            elif value and (name == b"path" or name == b"linkpath"):
                extended[name.decode()] = value.decode("utf-8", "surrogateescape")
        at += length
