"""Errors, units, option checks and the reading of files: nothing here is about HLO."""
