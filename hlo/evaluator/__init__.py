"""What instructions compute, in NumPy."""
