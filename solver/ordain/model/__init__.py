"""Immutable data: programs, stages, traces, graphs and verdicts."""
