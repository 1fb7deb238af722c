"""What is done to each record between a scan and a sink, and what becomes of bad records."""
