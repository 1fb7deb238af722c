"""Output and temporary files: parallel appends, writeback and tapes."""
