"""The job's nodes against each other, and the paths between them."""

TRAITS = {"needs_a_job": True}
