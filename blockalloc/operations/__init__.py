"""A Source's methods, one to a module."""
