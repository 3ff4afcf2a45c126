"""What is proved of Triton and Gluon kernels."""
