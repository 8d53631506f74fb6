"""The GPUs: their driver, their health, their links, and which of them the job gets."""
