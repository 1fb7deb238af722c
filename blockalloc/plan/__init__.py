"""Running a stage: a scan, some steps and a sink."""
