"""How bytes divide into records. Knows nothing of workers."""
