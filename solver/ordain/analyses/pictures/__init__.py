"""What the reports draw, as plain data. Every order in it is the rules' own, evaluated by an engine."""
