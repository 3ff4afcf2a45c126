"""A second judge of traces, for certificates. It shares only the trace with the indexed engine."""
