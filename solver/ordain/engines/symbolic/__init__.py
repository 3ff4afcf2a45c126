"""Relations as isl maps with parameters, held between a lower and an upper bound."""
