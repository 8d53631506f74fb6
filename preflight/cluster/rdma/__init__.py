"""Real RDMA writes between the nodes that met."""
