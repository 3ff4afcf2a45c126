"""Runs PyTorch code for CUDA on the CPU, and notes what it would have asked of the GPU."""
