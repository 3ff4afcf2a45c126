"""The questions users ask, put to the engines."""
