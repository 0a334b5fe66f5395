# Sources. [jax]: jax/_src/pallas/mosaic/tpu_info.py. [book]: "How to Scale Your Model"
# (jax-ml/scaling-book). [estimate]: ours, and not fitted to any measurement.
format: 1
description: TPU v5p, both cores as one device
chip:
  kind: tpu
  matmul: {bf16: 459 TFLOP/s, int8: 918 TOP/s}  # [jax]
  matmul_efficiency: 0.9  # [estimate]
  vector: 14.3 TFLOP/s  # [estimate] cores x 4 ALUs x 8 x 128 lanes x the clock
  launch: 0.3 us  # [estimate]
  memory: 103 GB  # [jax]
  memory_headroom: 0.4  # the most that libtpu 0.0.42 allocated over its live peak in our compiles
  memory_bandwidth: 2460 GB/s  # [jax]
  memory_efficiency: 0.85  # [estimate]
  host_bandwidth: 16 GB/s  # [book]
interconnect:
  topology: torus
  axes: 3  # [book]
  wraparound: whole-cubes  # [book]
  max_chips: 8960  # [book]
  bandwidth: 90 GB/s  # [book] usable, per link, one way
  hop_latency: 1 us  # [book]
  launch: 5 us  # [estimate]
  channels: 4  # [estimate]
network:
  bandwidth: 6.25 GB/s  # [book] per chip
  hop_latency: 10 us  # [estimate]
