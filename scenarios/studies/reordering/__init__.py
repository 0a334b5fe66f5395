"""A better order than the compiler's: as a study of a module, and inside a JAX job."""
