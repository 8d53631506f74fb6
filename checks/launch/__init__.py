"""The launch command and the scheduler's allocation."""
