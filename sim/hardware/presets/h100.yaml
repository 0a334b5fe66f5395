# Sources. [vendor]: the data sheet. [xla]: XLA's device description. [nccl]: NCCL's defaults.
# [book]: "How to Scale Your Model" (jax-ml/scaling-book). [eng]: stas00/ml-engineering.
# [fit]: fitted by benchmarks/fit_presets.py, fit_matmuls.py or held_out.py; docs/accuracy.md says to what.
# [estimate]: ours, and checked against nothing.
# [cloud]: Google Cloud's machine types (Cyclenerd/google-cloud-pricing-cost-calculator).
format: 1
description: NVIDIA H100 SXM, 8 to a host, a 400 Gb/s NIC for each
chip:
  kind: gpu
  # [vendor] dense. XLA runs f32 matmuls as TF32.
  matmul: {bf16: 989 TFLOP/s, f32: 494.5 TFLOP/s, f64: 67 TFLOP/s, fp8: 1978 TFLOP/s, int8: 1978 TOP/s}
  matmul_efficiency: 0.83  # [eng] so that the best large shapes reach 795 TFLOP/s
  sustained_matmul_efficiency: 0.623  # [fit]
  burst: 50 ms  # [estimate] long GEMMs in aiconfigurator's table slow down after about this
  matmul_half_outputs: 333000  # [fit]
  matmul_half_depth: 124  # [fit]
  matmul_launch: 2.55 us  # [fit]
  fp8_speed: 0.929  # [fit]
  grouped_speed: 0.644  # [fit]
  grouped_half_rows: 105  # [fit]
  grouped_launch: 5.92 us  # [fit]
  attention_efficiency: 0.709  # [fit]
  attention_half_keys: 1110  # [fit]
  attention_softmax_share: 0.408  # [fit]
  attention_backward_speed: 0.8  # [estimate] no table times the backward pass alone
  attention_launch: 12.3 us  # [fit]
  vector: 67 TFLOP/s  # [vendor] f32 without tensor cores
  vector_efficiency: 0.5  # [estimate] the peak counts a fused multiply-add as two
  launch: 2.5 us  # [estimate]
  launch_gap: 1.72 us  # [fit] by benchmarks/runtime.py
  host_round_trip: 20 us  # [estimate] a copy to the host, a synchronisation and a launch
  memory: 84942979072  # [xla]
  host_memory: 234 GiB  # [cloud]
  memory_headroom: 0.07  # the most that XLA allocated over its live peak in our compiles
  memory_bandwidth: 3352 GB/s  # [xla]
  memory_efficiency: 0.85  # [estimate]
  kernels:  # [fit] here is by benchmarks/kernels.py
    relative_bandwidth:
      loop: 1.08  # [fit]
      reduction: 0.984  # [fit]
      transpose: 1.02  # [fit]
      sort: 0.8  # [estimate]
    element_overhead:
      loop: 22.1  # [fit]
      reduction: 26.4  # [fit]
      transpose: 13.2  # [fit]
      gather: 30  # [estimate] a loop that also reads an index
      scatter: 162  # [estimate] as a thread for each element
    thread_overhead: 162  # [fit]
    relative_launch: 0.813  # [fit]
    read_latency: 0.868 us  # [fit]
    atomic_collision: 2 ns  # [estimate] the L2 cache does one in a few cycles
    swap_collision: 4.2 us  # [fit] to the slowest run of one scatter, MaxText's
  host_bandwidth: 50 GB/s  # [estimate] PCIe 5 x16
interconnect:
  topology: switch
  max_chips: 8  # [book]
  bandwidth: 450 GB/s  # [book] 18 NVLinks, one way
  efficiency: 0.844  # [fit]
  launch: 12.4 us  # [fit]
  hop_latency: 3.4 us  # [nccl]
  copy_bandwidth: 593 GB/s  # [fit]
  low_latency: {launch: 5.74 us, hop_latency: 0.788 us, relative_bandwidth: 0.468}  # [fit]
  in_switch: {launch: 50.3 us, hop_latency: 3.4 us, relative_bandwidth: 0.759}  # [fit], hop [nccl]
  point_to_point: {launch: 11.8 us, hop_latency: 0.6 us, relative_bandwidth: 0.853}  # [fit], hop [nccl]
  channels: 1  # XLA's runtime queues all collectives on one stream
  compute_share: 0.466  # [fit] by benchmarks/runtime.py, as are the next two
  memory_share: 0.178  # [fit]
  kernel_drag: 0.07  # [fit]
network:
  bandwidth: 400 Gb/s  # [vendor] varies by cluster
  efficiency: 0.996  # [fit]
  launch: 1.01 us  # [fit]
  hop_latency: 66.7 us  # [fit]
  forwarding_efficiency: 0.895  # [fit]
  pair_efficiency: 0.501  # [fit]
  message_time: 1 us  # [estimate]
  low_latency: {launch: 38.4 us, hop_latency: 2.7 us, relative_bandwidth: 0.966}  # [fit], hop [nccl]
  in_switch: {hop_latency: 14 us, relative_bandwidth: 0.522}  # [fit], hop [nccl]
  point_to_point: {hop_latency: 14 us, relative_bandwidth: 0.901}  # [fit], hop [nccl]
  rails: true  # [book] a DGX SuperPOD, whose fabric does not block
  domains_per_leaf: 32  # [book]
algorithms:  # [nccl]
  all-gather: [ring, tree]
  reduce-scatter: [ring, tree]
  all-reduce: [ring, tree, in-switch]
