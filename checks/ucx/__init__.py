"""UCX, which MPI and some of NCCL's plugins send through."""
