"""Workers that are processes of our own."""
