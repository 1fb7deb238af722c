"""Where a stage's results go."""
