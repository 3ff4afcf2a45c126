"""Plans that run a graph of operators on several streams, through one scratch buffer."""
