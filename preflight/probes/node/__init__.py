"""The machine, and the box that the job's processes run in."""
