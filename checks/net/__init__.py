"""The TCP side of the network."""
