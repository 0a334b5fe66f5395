"""Searches the order of a finished module, and how its collectives are combined and repeated."""
