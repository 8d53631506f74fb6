"""Judges the node alone, remembers it between runs, and takes it out of service and back."""
