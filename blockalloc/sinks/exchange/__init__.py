"""Sinks whose results are spilled, and read again by further stages."""
