"""Lines, and what all text formats share: encodings, and finding records at any cut."""
