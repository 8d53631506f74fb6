"""What the job's processes may use."""

TRAITS = {"needs_a_job": True}
