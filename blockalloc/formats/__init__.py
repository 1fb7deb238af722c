"""Files as one space of blocks, and how their bytes divide into records. Knows nothing of workers."""
