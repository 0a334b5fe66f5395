# Sources as in h100.yaml. What is not given here is the GB200's, as an [estimate].
format: 1
extends: gb200
description: NVIDIA GB300 NVL72, up to 72 to an NVLink domain, an 800 Gb/s NIC for each
caveat: Only one source's steps on GB300 have been compared. Its other efficiencies and latencies are estimates, taken from the GB200.
chip:
  # [vendor] dense, but f64 is an [estimate]. It gives up most of the GB200's int8 and f64 for fp4.
  matmul: {bf16: 2500 TFLOP/s, f32: 1250 TFLOP/s, f64: 1.39 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 15000 TFLOP/s, int8: 165 TOP/s}
  matmul_efficiency: 0.74  # [estimate] a little above what it sustains
  sustained_matmul_efficiency: 0.688  # [fit] it may draw more power
  memory: 297021079552  # [xla]
  host_memory: 240 GiB  # [cloud]
  memory_bandwidth: 7928 GB/s  # [xla]
network:
  bandwidth: 800 Gb/s  # [vendor] varies by cluster
