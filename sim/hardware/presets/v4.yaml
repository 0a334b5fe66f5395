# Sources as in v5e.yaml. What is not given here is taken from there: the fits are shared.
format: 1
extends: v5e
description: TPU v4, both cores as one device
chip:
  clock: 1.05 GHz  # the peak over the MXUs' FLOPs per cycle
  matmul: {bf16: 275 TFLOP/s, int8: 275 TOP/s, int4: null}  # [jax]
  vector: 8.6 TFLOP/s  # [estimate]
  memory: 30.75 GiB  # [libtpu] of 32 GiB
  host_memory: null  # [cloud] lists no such machine
  memory_bandwidth: 1230 GB/s  # [jax]
  matmul_memory_speed: 1  # [estimate]
  vmem: 32 MiB  # [jax]
  vmem_bandwidth: 8.6 TB/s  # [estimate]
  host_bandwidth: 16 GB/s  # [book]
interconnect:
  axes: 3  # [book]
  wraparound: whole-cubes  # [book]
  max_chips: 4096  # [book]
  bandwidth: 45 GB/s  # [book] usable, per link, one way
  copy_bandwidth: 520 GB/s  # [estimate]
network:
  bandwidth: 6.25 GB/s  # [book] per chip
