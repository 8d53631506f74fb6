"""The job's torch."""

TRAITS = {"is_per_task": True}
