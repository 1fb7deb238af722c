"""What `save` and `write` share: workers encode, compress and write, and the caller hands out extents and commits."""
