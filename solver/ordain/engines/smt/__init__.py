"""Rule expressions as Z3 formulas over a model's own domains, guards and indices."""
