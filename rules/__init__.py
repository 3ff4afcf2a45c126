"""The built-in rule files."""
