"""Where the two engines meet: Z3 re-proves what isl found, and decides what isl can only bound."""
