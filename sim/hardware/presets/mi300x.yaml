# Sources as in h100.yaml. What is not given here is taken from there, as an [estimate].
format: 1
extends: h100
description: AMD MI300X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: Only small kernels and collectives within one host of MI300X have been compared. Its other efficiencies and latencies are estimates.
chip:
  matmul: {bf16: 1307 TFLOP/s, f32: 653.7 TFLOP/s, f64: 163.4 TFLOP/s, fp8: 2610 TFLOP/s, int8: 2600 TOP/s}  # [eng]
  matmul_efficiency: 0.485  # [fit]
  sustained_matmul_efficiency: 0.37  # [estimate] as far under its burst as the H100's is
  attention_efficiency: 0.38  # [estimate] 30% of the peak on causal sequences of 8,192
  attention_backward_speed: 1  # [estimate] the figure above is for both passes together
  vector: 163.4 TFLOP/s  # [eng]
  memory: 206141652992  # [vendor] as rocm-smi reports it: 192 GiB less 16 MiB
  host_memory: null  # [cloud] lists no such machine
  memory_bandwidth: 5300 GB/s  # [eng]
  memory_efficiency: 0.75  # [estimate]
  kernels:  # [fit] by benchmarks/kernels.py
    relative_bandwidth: {loop: 1.06, reduction: 1.23}
    element_overhead: {loop: 43.9}
    relative_launch: 1.08
interconnect:
  topology: full-mesh  # [eng]
  bandwidth: 64 GB/s  # [eng] to one peer, one way
  efficiency: 0.771  # [fit] by benchmarks/runtime.py, as are the next five
  launch: 10.2 us  # [fit]
  hop_latency: 2.28 us  # [fit]
  copy_bandwidth: 514 GB/s  # [fit]
  low_latency: {launch: 9.01 us, hop_latency: 1.08 us, relative_bandwidth: 0.24}  # [fit]
  point_to_point: {launch: 9.78 us, hop_latency: 0.593 us, relative_bandwidth: 1}  # [fit]
  compute_share: 0.15  # [estimate] as for the A100
  in_switch: null  # it has no switch
