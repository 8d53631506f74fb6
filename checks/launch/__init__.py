"""The launch command and the scheduler's allocation."""

TRAITS = {"needs_a_job": True}
