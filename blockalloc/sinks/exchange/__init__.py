"""The exchange: workers spill sorted runs, and the next stage merges ranges of their keys."""
