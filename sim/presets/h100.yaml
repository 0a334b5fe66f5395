# Sources. [nvidia]: the data sheet. [xla]: XLA's device description. [nccl]: NCCL's tuning model.
# [book]: "How to Scale Your Model" (jax-ml/scaling-book). [estimate]: ours, and not fitted.
format: 1
description: NVIDIA H100 SXM, 8 to a host, a 400 Gb/s NIC for each
chip:
  kind: gpu
  # [nvidia] dense. XLA runs f32 matmuls as TF32.
  matmul: {bf16: 989 TFLOP/s, f32: 494.5 TFLOP/s, f64: 67 TFLOP/s, fp8: 1978 TFLOP/s, int8: 1978 TOP/s}
  matmul_efficiency: 0.75  # [estimate] the best published shape reaches 0.80 (stas00/ml-engineering)
  vector: 67 TFLOP/s  # [nvidia] f32 without tensor cores
  launch: 3 us  # [estimate]
  memory: 84942979072  # [xla]
  memory_headroom: 0.07  # the most that XLA allocated over its live peak in our compiles
  memory_bandwidth: 3352 GB/s  # [xla]
  memory_efficiency: 0.85  # [estimate]
  host_bandwidth: 50 GB/s  # [estimate] PCIe 5 x16
interconnect:
  topology: switch
  max_chips: 8  # [book]
  bandwidth: 450 GB/s  # [book] 18 NVLinks, one way
  efficiency: 0.78  # read off public nccl-tests results for large messages (ai-dynamo/aiconfigurator)
  hop_latency: 0.6 us  # [nccl]
  launch: 8 us  # read off the same results, for small messages
  channels: 2  # [estimate]
network:
  bandwidth: 400 Gb/s  # [nvidia] varies by cluster
  efficiency: 0.9  # [estimate]
  hop_latency: 2.7 us  # [nccl]
