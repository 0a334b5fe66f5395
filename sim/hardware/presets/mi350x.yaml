# Sources as in h100.yaml. What is not given here is the MI300X's, as an [estimate].
format: 1
extends: mi300x
description: AMD MI350X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: Only the matmuls of an MI350X have been compared with timings. Its other efficiencies and latencies are estimates, taken from the MI300X.
chip:
  # [eng] dense. It lists no TF32, so f32 runs at the plain f32 rate. f64 is an [estimate].
  matmul: {bf16: 2307 TFLOP/s, f32: 144.2 TFLOP/s, f64: 72.1 TFLOP/s, fp8: 4614 TFLOP/s, fp4: 9227 TFLOP/s, int8: 4614 TOP/s}
  matmul_efficiency: 0.657  # [fit]
  sustained_matmul_efficiency: 0.5  # [estimate] as far under its burst as the H100's is
  matmul_half_outputs: 22800  # [fit]
  matmul_half_depth: 44  # [fit]
  matmul_launch: 2.14 us  # [fit]
  matmul_serial_fraction: 1.0  # [fit]
  vector: 144.2 TFLOP/s  # [eng]
  memory: 309220868096  # [vendor] as rocm-smi reports it: 288 GiB less 16 MiB
  memory_bandwidth: 8000 GB/s  # [eng]
interconnect:
  bandwidth: 76.5 GB/s  # [eng] to one peer, one way
network:
  bandwidth: 400 Gb/s  # [estimate]
