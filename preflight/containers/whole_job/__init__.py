"""A manifest or a Compose file as one job: how many start it, and whether they will find each other."""
