"""What users call: each function reads its input, runs one analysis and applies the time limit."""
