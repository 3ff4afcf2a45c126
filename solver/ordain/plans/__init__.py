"""Planners, and the repository that keeps what they find."""
