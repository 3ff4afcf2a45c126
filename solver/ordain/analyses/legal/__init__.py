"""Whether a new schedule keeps what a program computes."""
