"""Runs a function over batches. driver.py is the one engine; the other modules feed it, carry it or consume it."""
