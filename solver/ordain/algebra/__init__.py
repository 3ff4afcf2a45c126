"""The rule language: grammar, expression tree and type checks."""
