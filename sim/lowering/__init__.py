"""Turns a scheduled module into the steps that the engine runs."""
