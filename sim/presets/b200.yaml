# Sources as in h100.yaml. What is not given here is taken from there, as an [estimate].
format: 1
extends: h100
description: NVIDIA B200, 8 to a host, a 400 Gb/s NIC for each
chip:
  # [vendor] dense
  matmul: {bf16: 2250 TFLOP/s, f32: 1125 TFLOP/s, f64: 37 TFLOP/s, fp8: 4500 TFLOP/s, fp4: 9000 TFLOP/s, int8: 4500 TOP/s}
  matmul_efficiency: 0.789  # [fit]
  matmul_half_outputs: 688000  # [fit]
  matmul_half_depth: 300  # [fit]
  matmul_launch: 2.47 us  # [fit]
  vector: 80 TFLOP/s  # [eng]
  memory: 191514411008  # [xla]
  memory_bandwidth: 7672 GB/s  # [xla]
interconnect:
  bandwidth: 900 GB/s  # [book] 18 NVLinks, one way
  efficiency: 0.927  # [fit]
  launch: 9.16 us  # [fit]
  hop_latency: 7.91 us  # [fit]
  copy_bandwidth: 812 GB/s  # [fit]
  low_latency: {launch: 8.43 us, hop_latency: 1.28 us, relative_bandwidth: 0.331}  # [fit]
  point_to_point: {launch: 15.5 us, relative_bandwidth: 0.644}  # [fit]
  in_switch: {launch: 35.2 us, relative_bandwidth: 0.395}  # [fit]
