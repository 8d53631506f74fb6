"""NCCL's library and settings."""
