from libc.stdint cimport uint64_t


cdef uint64_t stable_hash(key) except? 0


cdef inline uint64_t mix(uint64_t bits) noexcept:
    # SplitMix64's finaliser: each input bit affects every output bit.
    bits = (bits ^ (bits >> 30)) * <uint64_t>0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * <uint64_t>0x94D049BB133111EB
    return bits ^ (bits >> 31)
