"""The ways to put a module's instructions in order."""
