"""Reads the profile of a real run into times for instructions."""
