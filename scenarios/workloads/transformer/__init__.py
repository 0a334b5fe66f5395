"""Writes a transformer as partitioned HLO, which then goes the same way as a dump."""
