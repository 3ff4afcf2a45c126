"""Two versions of a source: which instance of the new one is which of the old."""
