"""From what a Source says to stages, and running them."""
