"""Results as text, HTML, SARIF and DOT. Reports see plain data only."""
