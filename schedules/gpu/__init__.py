"""The estimate of XLA's GPU compiler."""
