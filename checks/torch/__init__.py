"""The job's torch."""
