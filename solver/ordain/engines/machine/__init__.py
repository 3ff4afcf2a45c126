"""Runs a trace with actors once, to learn which signal each wait meets."""
