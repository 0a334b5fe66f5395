# Sources as in v5e.yaml. What is not given here is taken from there: the fits are shared.
format: 1
extends: v5e
description: TPU7x (Ironwood). A chip is two devices, and the figures are for one
chip:
  devices: 2  # [jax]
  matmul_efficiency: 0.87  # [fit]
  memory_efficiency: 0.863  # [fit]
  matmul_memory_speed: 1  # [estimate]
  serial_fraction: 0.875  # [fit]
  matmul_half_depth: 0  # its timings show none
  launch: 1.69 us  # [fit]
  clock: 2.2 GHz  # [estimate] the peak over the MXUs' FLOPs per cycle
  matmul: {bf16: 1155 TFLOP/s, fp8: 2300 TFLOP/s, int8: 1155 TOP/s, int4: null}  # [jax]
  attention_efficiency: 0.37  # [kernels]
  attention_backward_speed: 1.06  # [kernels]
  grouped_speed: 1  # [kernels]
  grouped_half_rows: 183  # [kernels]
  pallas:
    mxu_width: 256  # [jax]
    block_latency: 0.601 us  # [kernels]
    masked_block_cost: 0.36  # [kernels]
    weight_gradient_speed: 0.852  # [kernels]
  vector: 9.0 TFLOP/s  # [estimate]
  vector_efficiency: 0.439  # [kernels] vLLM's loop fusions (vllm-project/tpu-inference)
  memory: 94.75 GiB  # [libtpu]
  host_memory: 120 GiB  # [cloud] half of a chip's 240
  memory_bandwidth: 3700 GB/s  # [jax]
  vmem: 64 MiB  # [jax]
  vmem_bandwidth: 9.0 TB/s  # [estimate]
  host_bandwidth: 32 GB/s  # [estimate] as for v6e
interconnect:
  axes: 3  # [book]
  wraparound: whole-cubes  # MaxText's and xpk's tables of slices
  max_chips: 9216  # Google Cloud's documentation
  bandwidth: 100 GB/s  # Google Cloud's documentation: nominal, per link, one way
  efficiency: 0.907  # [fit]
  launch: 11.3 us  # [fit]
  copy_bandwidth: 1570 GB/s  # [estimate]
network:
  bandwidth: 12.5 GB/s  # Google Cloud's documentation: per chip
