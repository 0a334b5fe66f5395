# Sources as in h100.yaml. It is the MI350X's die at a higher clock. What is not given here is
# taken from there, as an [estimate].
format: 1
extends: mi350x
description: AMD MI355X, 8 to a host with a link to each peer, a 400 Gb/s NIC for each
caveat: No timing of an MI355X has been compared. Its efficiencies and latencies are estimates, taken from the MI350X and the MI300X.
chip:
  # [eng] dense, but f64 is an [estimate].
  matmul: {bf16: 2500 TFLOP/s, f32: 157.3 TFLOP/s, f64: 78.6 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10100 TFLOP/s, int8: 5000 TOP/s}
  vector: 157.3 TFLOP/s  # [eng]
