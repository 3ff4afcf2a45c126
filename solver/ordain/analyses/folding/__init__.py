"""From captured runs at a few sizes to a loop program for all of them."""
