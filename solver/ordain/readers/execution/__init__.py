"""Symbolic execution of code with loops, machine integers and addresses. It knows no language's syntax."""
