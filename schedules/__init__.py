"""The order: an estimate of the backend, the schedulers and buffer liveness."""
