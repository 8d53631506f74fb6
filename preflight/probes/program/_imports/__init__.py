"""A model of Python's import system. Its name keeps it from being loaded by a run that has no launch command."""
