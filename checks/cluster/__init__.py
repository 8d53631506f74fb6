"""The job's nodes against each other, and the paths between them."""
