"""Many writers appending to one file, each in extents of its own."""
