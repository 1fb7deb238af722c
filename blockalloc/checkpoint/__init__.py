"""Resuming a stage: the checkpoint's file, the fingerprint of its functions, and when to save."""
