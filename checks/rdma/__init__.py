"""InfiniBand, RoCE and EFA."""
