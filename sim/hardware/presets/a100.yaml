# Sources as in h100.yaml. What is not given here is taken from there, as an [estimate].
format: 1
extends: h100
description: NVIDIA A100 SXM 80 GB, 8 to a host, a 200 Gb/s NIC for each
chip:
  matmul: {bf16: 312 TFLOP/s, f32: 156 TFLOP/s, f64: 19.5 TFLOP/s, fp8: null, int8: 624 TOP/s}  # [vendor]
  matmul_efficiency: 0.871  # [fit]
  sustained_matmul_efficiency: 0.724  # [fit]
  matmul_half_outputs: 456000  # [fit]
  matmul_half_depth: 129  # [fit]
  matmul_serial_fraction: 0.0728  # [fit]
  grouped_speed: 0.633  # [fit]
  grouped_half_rows: 62.8  # [fit]
  grouped_launch: 1.06 us  # [fit]
  attention_efficiency: 0.491  # [fit]
  attention_half_keys: 321  # [fit]
  attention_launch: 12.6 us  # [fit]
  vector: 19.5 TFLOP/s  # [vendor]
  vector_efficiency: 1  # [estimate] it issues two instructions for each f32 lane, the H100 one
  memory: 85100068864  # [xla]
  host_memory: 170 GiB  # [cloud]
  memory_bandwidth: 2039 GB/s  # [xla]
  host_bandwidth: 25 GB/s  # [estimate] PCIe 4 x16
interconnect:
  bandwidth: 300 GB/s  # [book] 12 NVLinks, one way
  efficiency: 0.756  # [fit]
  launch: 36.1 us  # [fit]
  hop_latency: 3.4 us  # [nccl]
  copy_bandwidth: 519 GB/s  # [fit]
  low_latency: {launch: 11.3 us, hop_latency: 0.862 us, relative_bandwidth: 0.477}  # [fit]
  point_to_point: {launch: 15.5 us, relative_bandwidth: 0.808}  # [fit]
  compute_share: 0.15  # [estimate] 16 of 108 SMs. Its matmuls are not sized to fill them all at once
  in_switch: null  # its switches cannot reduce
network:
  bandwidth: 200 Gb/s  # [vendor]
