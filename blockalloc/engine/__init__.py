"""Runs a function over a plan's batches: driver.py in the caller, scanner.py in each worker. It knows no format."""
