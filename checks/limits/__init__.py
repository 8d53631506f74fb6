"""What the job's processes may use."""
