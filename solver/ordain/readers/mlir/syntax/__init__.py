"""MLIR's text as a tree of operations. Nothing here knows what an operation means."""
