"""Where a job keeps what it writes: a folder on a disk, or a prefix in an object store."""
