"""The search for the best `same_group` that a graph's rules allow."""
