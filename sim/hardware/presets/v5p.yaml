# Sources as in v5e.yaml. What is not given here is taken from there: the fits are shared.
format: 1
extends: v5e
description: TPU v5p, both cores as one device
chip:
  clock: 1.75 GHz  # [book]
  matmul: {bf16: 459 TFLOP/s, int8: 918 TOP/s, int4: 1840 TOP/s}  # [jax]
  vector: 14.3 TFLOP/s  # [estimate]
  memory: 95.74 GiB  # [libtpu]
  host_memory: 112 GiB  # [cloud]
  memory_bandwidth: 2460 GB/s  # [jax]
  vmem: 128 MiB  # [jax]
  vmem_bandwidth: 14.3 TB/s  # [estimate]
  host_bandwidth: 16 GB/s  # [book]
interconnect:
  axes: 3  # [book]
  wraparound: whole-cubes  # [book]
  max_chips: 8960  # [book]
  bandwidth: 90 GB/s  # [book] usable, per link, one way
  efficiency: 0.913  # [fit]
  copy_bandwidth: 1050 GB/s  # [estimate]
network:
  bandwidth: 6.25 GB/s  # [book] per chip
