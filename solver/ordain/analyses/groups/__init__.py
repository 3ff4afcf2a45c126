"""Stage graphs, and which of their stages may share a loop nest."""
