"""The one engine: it runs a stage's workers, and brings back reports that tile its input."""
