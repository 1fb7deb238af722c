"""Output that is written under hidden names, and then published whole."""
