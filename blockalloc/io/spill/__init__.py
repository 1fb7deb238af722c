"""Temporary data on tapes, which share one file."""
