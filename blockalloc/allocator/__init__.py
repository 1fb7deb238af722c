"""Who gets which block, and the shared memory in which that is decided."""
