# Sources as in v5e.yaml. What is not given here is taken from there: the fits are shared.
format: 1
extends: v5e
description: TPU v6e (Trillium)
chip:
  clock: 1.75 GHz  # [estimate] the peak over the MXUs' FLOPs per cycle
  matmul: {bf16: 920 TFLOP/s, int8: 1840 TOP/s, int4: 3680 TOP/s}  # [jax]
  burst: 1 s  # [estimate] it matters only to a file that adds a sustained rate
  attention_efficiency: 0.4  # [kernels]
  grouped_speed: 0.903  # [kernels]
  grouped_half_rows: 314  # [kernels]
  pallas:
    mxu_width: 256  # [jax]
    block_latency: 0.465 us  # [kernels]
    masked_block_cost: 0.173  # [kernels]
    weight_gradient_speed: 0.913  # [kernels]
  vector: 7.2 TFLOP/s  # [estimate]
  vector_efficiency: 0.439  # [estimate] as timed on 7x, whose cores are alike
  memory: 31.25 GiB  # [libtpu] of 32 GiB
  host_memory: 180 GiB  # [cloud]
  memory_bandwidth: 1640 GB/s  # [jax]
  memory_efficiency: 0.82  # [fit] to a timed copy and a traced addition, which agree
  matmul_memory_speed: 1.05  # the same matmul reaches 0.86
  vmem: 128 MiB  # [jax]
  vmem_bandwidth: 7.2 TB/s  # [estimate]
  host_bandwidth: 28.4 GB/s  # [fit] by benchmarks/runtime.py; the [book] has a peak of 32
interconnect:
  max_chips: 256  # [book]
  bandwidth: 90 GB/s  # [book] usable, per link, one way
  copy_bandwidth: 700 GB/s  # [estimate]
network:
  bandwidth: 12.5 GB/s  # [book] per chip
