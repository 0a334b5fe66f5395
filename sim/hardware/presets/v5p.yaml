# Sources as in v5e.yaml. What is not given here is taken from there: the fits are shared.
format: 1
extends: v5e
description: TPU v5p, both cores as one device
chip:
  clock: 1.75 GHz  # [book]
  matmul: {bf16: 459 TFLOP/s, int8: 918 TOP/s, int4: 1840 TOP/s}  # [jax]
  attention_efficiency: 0.956  # [kernels]
  grouped_speed: 0.489  # [kernels] about half, as if the kernel ran on one of the two cores
  grouped_half_rows: 109  # [kernels]
  pallas:
    block_latency: 0.136 us  # [kernels]
    masked_block_cost: 0.317  # [kernels]
    weight_gradient_speed: 0.887  # [kernels]
  vector: 14.3 TFLOP/s  # [estimate]
  memory: 95.74 GiB  # [libtpu]
  host_memory: 112 GiB  # [cloud]
  memory_bandwidth: 2460 GB/s  # [jax]
  matmul_memory_speed: 1  # [estimate]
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
