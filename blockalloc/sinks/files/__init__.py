"""Output to files, for `save` and `write`."""
