"""Finds a module in what a user gives, and parses it."""
