"""A worker's half of the engine: claim a span, read it, call the functions, report."""
