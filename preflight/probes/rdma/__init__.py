"""RDMA devices, as the kernel and libibverbs see them."""
