"""The estimate of XLA's TPU compiler."""
