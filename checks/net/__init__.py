"""The TCP side of the network."""

TRAITS = {"needs_a_job": True, "per_network": True}
