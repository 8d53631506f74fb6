"""The job's Python, libraries and script, read off the disk."""
