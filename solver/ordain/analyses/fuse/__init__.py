"""Operator fusion: the best partition, a check of any partition, and why two operators are apart."""
