"""Where a scenario's program comes from: a dump, the transformer generator or JAX code."""
