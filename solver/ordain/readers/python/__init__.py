"""The program language: a subset of Python that is parsed and never executed."""
