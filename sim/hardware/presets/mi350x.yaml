# Sources as in h100.yaml. It is the MI355X's die at a lower clock. What is not given here is
# taken from there, as an [estimate].
format: 1
extends: mi355x
description: AMD MI350X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: No timing of an MI350X has been compared. Its efficiencies and latencies are estimates, taken from the MI355X and the MI300X.
chip:
  # [eng] dense, from its cores and its clock. f64 is an [estimate].
  matmul: {bf16: 2307 TFLOP/s, f32: 144.2 TFLOP/s, f64: 72.1 TFLOP/s, fp8: 4614 TFLOP/s, fp4: 9227 TFLOP/s, int8: 4614 TOP/s}
  vector: 144.2 TFLOP/s  # [eng]
