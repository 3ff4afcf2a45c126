"""Evaluates rules over flat traces: by shape with clocks and indexes, and otherwise naively."""
