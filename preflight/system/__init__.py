"""Processes and files, handled so that nothing can hold up a job."""
