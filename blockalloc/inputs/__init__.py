"""Where bytes come from, and how an input divides into spans. Knows nothing of records or workers."""
