format: 1
description: Round numbers, so that tests can work times out by hand
chip:
  kind: tpu
  matmul: {bf16: 1 TFLOP/s}
  vector: 1e24
  memory: 1 GB
  memory_headroom: 0.25
  memory_bandwidth: 1e24
  host_bandwidth: 1 GB/s
interconnect: {topology: torus, axes: 2, wraparound: always, max_chips: 1000000, bandwidth: 1 GB/s}
network: {bandwidth: 0.1 GB/s}
