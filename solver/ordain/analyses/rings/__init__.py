"""Races and deadlock within one program of a Triton kernel."""
