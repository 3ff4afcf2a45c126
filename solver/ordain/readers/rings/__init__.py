"""What one program of a Triton kernel does in shared and tensor memory, as a program with actors."""
