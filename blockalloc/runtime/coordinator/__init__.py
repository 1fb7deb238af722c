"""The caller's half of the engine: hand out the gaps in rounds, and commit reports."""
