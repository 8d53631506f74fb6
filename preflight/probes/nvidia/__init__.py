"""NVIDIA's driver: its kernel module, NVML and CUDA."""
