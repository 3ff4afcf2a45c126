"""Evaluators of rule expressions. None of them knows what a race is."""
