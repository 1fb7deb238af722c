"""The vocabulary that every layer shares: errors, spans, warnings, and what this machine and interpreter give."""
