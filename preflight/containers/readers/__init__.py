"""Each reads one way of describing a container into a `Container`."""
