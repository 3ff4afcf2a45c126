"""The questions that users ask of a flat trace: check, fix and query."""
