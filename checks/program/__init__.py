"""The job's program: whether it will start."""

TRAITS = {"needs_a_job": True}
