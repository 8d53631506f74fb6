"""The Slurm end: what the states of a node mean, and how it is drained and resumed."""
