"""The GPUs: their driver, their health, their links, and which of them the job gets."""

TRAITS = {"is_per_task": True}
