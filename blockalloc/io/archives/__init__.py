"""Zip and tar files as folders."""
