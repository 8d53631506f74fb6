"""How snapshots differ and when that matters: for `diff`, host against container, and node against node."""
