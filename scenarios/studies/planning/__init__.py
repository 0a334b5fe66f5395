"""Capacity plans: which chips, how many, and how to lay a model over them."""
