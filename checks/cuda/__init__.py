"""Whether CUDA starts, and suits the job."""

TRAITS = {"is_per_task": True}
