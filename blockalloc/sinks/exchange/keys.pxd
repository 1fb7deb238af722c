from blockalloc.sinks.exchange.growable cimport byte_ptr


# Where two sort keys, each of whose bytes is XORed with `mask`, first differ, if that is in their types; else -1.
cdef Py_ssize_t find_clash(byte_ptr first, byte_ptr second, Py_ssize_t size, unsigned char mask) noexcept
