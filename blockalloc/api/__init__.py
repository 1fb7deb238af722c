"""What users call: Source, the functions that make one, the options and the statistics."""
