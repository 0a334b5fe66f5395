# Sources as in h100.yaml. What is not given here is taken from there, as an [estimate].
format: 1
extends: h100
description: AMD MI300X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: No timing of an MI300X has been compared. Its efficiencies and latencies are estimates.
chip:
  matmul: {bf16: 1307 TFLOP/s, f32: 653.7 TFLOP/s, f64: 163.4 TFLOP/s, fp8: 2610 TFLOP/s, int8: 2600 TOP/s}  # [eng]
  matmul_efficiency: 0.52  # [eng] so that the best shapes reach 668 TFLOP/s
  attention_efficiency: 0.3  # [estimate]
  vector: 163.4 TFLOP/s  # [eng]
  memory: 192 GB  # [eng]
  memory_bandwidth: 5300 GB/s  # [eng]
  memory_efficiency: 0.75  # [estimate]
  kernels:  # [fit] by benchmarks/kernels.py
    relative_bandwidth: {loop: 1.06, reduction: 1.23}
    element_overhead: {loop: 43.9}
    relative_launch: 1.08
interconnect:
  topology: full-mesh  # [eng]
  bandwidth: 64 GB/s  # [eng] to one peer, one way
  efficiency: 0.75  # [estimate]
  compute_share: 0.15  # [estimate] as for the A100
  in_switch: null  # it has no switch
