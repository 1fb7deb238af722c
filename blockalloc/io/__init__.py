"""Bytes in and out: listing, local files, pipes, object stores, codecs, staged output and spills."""
