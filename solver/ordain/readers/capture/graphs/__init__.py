"""CUDA graphs: their capture, their replay, and their private memory."""
