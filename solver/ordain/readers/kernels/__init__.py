"""Triton and Gluon kernels, from their IR."""
