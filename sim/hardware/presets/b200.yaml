# Sources as in h100.yaml. What is not given here is taken from there, as an [estimate].
format: 1
extends: h100
description: NVIDIA B200, 8 to a host, a 400 Gb/s NIC for each
chip:
  # [vendor] dense
  matmul: {bf16: 2250 TFLOP/s, f32: 1125 TFLOP/s, f64: 37 TFLOP/s, fp8: 4500 TFLOP/s, fp4: 9000 TFLOP/s, int8: 4500 TOP/s}
  matmul_efficiency: 0.693  # [fit]
  sustained_matmul_efficiency: 0.502  # [fit]
  matmul_half_outputs: 1340  # [fit]
  matmul_half_depth: 0.934  # [fit]
  matmul_launch: 3.21 us  # [fit]
  matmul_serial_fraction: 0.0439  # [fit]
  fp8_speed: 0.978  # [fit]
  grouped_speed: 1.0  # [fit]
  grouped_half_rows: 148  # [fit]
  grouped_launch: 7.96 us  # [fit]
  attention_efficiency: 0.599  # [fit]
  attention_half_keys: 1360  # [fit]
  attention_softmax_share: 0.53  # [fit]
  attention_launch: 10.8 us  # [fit]
  vector: 80 TFLOP/s  # [eng]
  memory: 191514411008  # [xla]
  host_memory: 496 GiB  # [cloud]
  memory_bandwidth: 7672 GB/s  # [xla]
interconnect:
  bandwidth: 900 GB/s  # [book] 18 NVLinks, one way
  efficiency: 0.81  # [fit]
  launch: 19.7 us  # [fit]
  hop_latency: 3.4 us  # [nccl]
  copy_bandwidth: 1090 GB/s  # [fit]
  low_latency: {launch: 8.55 us, hop_latency: 1.29 us, relative_bandwidth: 0.414}  # [fit]
  point_to_point: {launch: 15.5 us, relative_bandwidth: 0.687}  # [fit]
  in_switch: {launch: 33.2 us, relative_bandwidth: 0.438}  # [fit]
