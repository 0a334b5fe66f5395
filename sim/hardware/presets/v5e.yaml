# Sources. [jax]: jax/_src/pallas/mosaic/tpu_info.py. [book]: "How to Scale Your Model"
# (jax-ml/scaling-book). [fit]: fitted by benchmarks/fit_presets.py; docs/accuracy.md says to what.
# [libtpu]: what libtpu lets a program use. [estimate]: ours, and checked against nothing.
# [kernels]: fitted to Tokamax's kernel timings (openxla/tokamax) by benchmarks/tpu_tables.py.
# [cloud]: Google Cloud's machine types (Cyclenerd/google-cloud-pricing-cost-calculator).
format: 1
description: TPU v5e
chip:
  kind: tpu
  clock: 1.5 GHz  # [book]
  matmul: {bf16: 197 TFLOP/s, int8: 394 TOP/s, int4: 788 TOP/s}  # [jax]
  matmul_efficiency: 0.97  # the best plain matmul in our compiles
  matmul_half_depth: 211  # [fit]
  attention_efficiency: 0.956  # [estimate] as on v5p, whose cores are alike
  attention_backward_speed: 1.06  # [estimate] as on 7x, the only chip whose backward pass is timed
  grouped_speed: 1  # [kernels]
  grouped_half_rows: 109  # [estimate] as on v5p, which has the same tiles and many more timings
  pallas:
    mxu_width: 128  # [jax]
    block_latency: 0.136 us  # [estimate] as on v5p
    masked_block_cost: 0.317  # [estimate] as on v5p
    weight_gradient_speed: 0.887  # [estimate] as on v5p
  vector: 6.1 TFLOP/s  # [estimate] 4 ALUs x 8 x 128 lanes x the clock, for each core
  vector_efficiency: 0.256  # [fit]
  index_lookup: 6 ns  # [fit] to vLLM's gathers of 1,024 short rows on a 7x
  element_update: 60 ns  # [estimate] half of what vLLM's sampler gained for each on a v6e
  serial_fraction: 0.32  # [fit]
  launch: 0.8 us  # [estimate] about the least that the compiler allows a kernel
  memory: 15.75 GiB  # [libtpu] of 16 GiB
  host_memory: 48 GiB  # [cloud]
  memory_headroom: 0.4  # the most that libtpu 0.0.42 allocated over its live peak in our compiles
  memory_bandwidth: 820 GB/s  # [jax]
  memory_efficiency: 0.8  # the most that the compiler's cycles give a streaming kernel on v5e and v5p
  matmul_memory_speed: 1.12  # Tokamax times 8 rows against 256 MiB at 0.90 of the peak
  vmem: 128 MiB  # [jax]
  vmem_bandwidth: 6.1 TB/s  # [estimate] one 4 KiB register a cycle, for each core
  host_bandwidth: 16 GB/s  # [book]
interconnect:
  topology: torus
  axes: 2  # [book]
  wraparound: axes-of-16  # [book]
  max_chips: 256  # [book]
  bandwidth: 45 GB/s  # [book] usable, per link, one way
  efficiency: 0.954  # [fit]
  launch: 2.98 us  # [fit]
  hop_latency: 1 us  # [book]
  copy_bandwidth: 350 GB/s  # [estimate] read and written at the speed of HBM
  channels: 4  # [estimate]
network:
  bandwidth: 3.125 GB/s  # [book] per chip
  hop_latency: 10 us  # [estimate]
