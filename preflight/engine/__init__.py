"""Takes a snapshot, and judges one."""
