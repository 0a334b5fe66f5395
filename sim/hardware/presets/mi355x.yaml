# Sources as in h100.yaml. What is not given here is the MI300X's, as an [estimate].
format: 1
extends: mi300x
description: AMD MI355X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: No timing of an MI355X has been compared. Its efficiencies and latencies are estimates, most taken from the MI300X.
chip:
  # [eng] dense. It lists no TF32, so f32 runs at the plain f32 rate. f64 is an [estimate].
  matmul: {bf16: 2500 TFLOP/s, f32: 157.3 TFLOP/s, f64: 78.6 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10100 TFLOP/s, int8: 5000 TOP/s}
  matmul_efficiency: 0.65  # [eng] so that the best large shapes reach 1,565 TFLOP/s
  vector: 157.3 TFLOP/s  # [eng]
  memory: 288 GB  # [eng]
  memory_bandwidth: 8000 GB/s  # [eng]
interconnect:
  bandwidth: 76.5 GB/s  # [eng] to one peer, one way
network:
  bandwidth: 400 Gb/s  # [estimate]
