"""CUDA work from several threads: what orders it on the host, and so for every timing."""
