# Sources as in h100.yaml. What is not given here is the B200's, as an [estimate].
format: 1
extends: b200
description: NVIDIA B300, 8 to a host, an 800 Gb/s NIC for each
caveat: No timing of a B300 has been compared. Its efficiencies and latencies are estimates, taken from the B200.
chip:
  # [vendor] dense, but f64 is an [estimate]. It gives up most of the B200's int8 and f64 for fp4.
  matmul: {bf16: 2250 TFLOP/s, f32: 1125 TFLOP/s, f64: 1.25 TFLOP/s, fp8: 4500 TFLOP/s, fp4: 14000 TFLOP/s, int8: 153.5 TOP/s}
  memory: 288400343040  # [vendor] as nvidia-smi reports it
  host_memory: null  # [cloud] lists no such machine
  memory_bandwidth: 7750 GB/s  # [vendor]
network:
  bandwidth: 800 Gb/s  # [vendor] varies by cluster
