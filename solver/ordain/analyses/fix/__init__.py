"""Adding the synchronisation that a program lacks, and removing what it does not need."""
