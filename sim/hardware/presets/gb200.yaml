# Sources as in h100.yaml. What is not given here is the B200's, as an [estimate].
format: 1
extends: b200
description: NVIDIA GB200 NVL72, up to 72 to an NVLink domain, a 400 Gb/s NIC for each
chip:
  # [vendor] dense
  matmul: {bf16: 2500 TFLOP/s, f32: 1250 TFLOP/s, f64: 40 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10000 TFLOP/s, int8: 5000 TOP/s}
  matmul_efficiency: 0.641  # [fit]
  sustained_matmul_efficiency: 0.538  # [fit]
  matmul_half_outputs: 2310  # [fit]
  matmul_half_depth: 0.745  # [fit]
  matmul_launch: 0.0751 us  # [fit]
  matmul_serial_fraction: 0.00191  # [fit]
  fp8_speed: 0.947  # [fit]
  grouped_speed: 1.0  # [fit]
  grouped_half_rows: 137  # [fit]
  grouped_launch: 10.4 us  # [fit]
  attention_efficiency: 0.602  # [fit]
  attention_half_keys: 1430  # [fit]
  attention_softmax_share: 0.538  # [fit]
  attention_launch: 11.1 us  # [fit]
  memory: 197897748480  # [xla]
  host_memory: 221 GiB  # [cloud]
  memory_bandwidth: 7928 GB/s  # [xla]
  host_bandwidth: 225 GB/s  # [estimate] half of a Grace CPU's NVLink-C2C
interconnect:
  max_chips: 72  # [book]
  spans_hosts: true  # [book]
network:
  domains_per_leaf: 8  # [estimate]
