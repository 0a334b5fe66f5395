"""Runs the real XLA compilers in a process of their own, and keeps what they made."""
