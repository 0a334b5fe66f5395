"""Generates a transformer's step as partitioned HLO, which is then treated like any dump."""
