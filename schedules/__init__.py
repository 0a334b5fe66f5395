"""The estimates of XLA's compilers, the orders that can replace theirs, and buffer liveness."""
