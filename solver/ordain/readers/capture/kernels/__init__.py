"""Triton under a capture: each launch as a step, and as formulas of its sizes."""
