format: 1
name: stored
description: A stored hardware file, which every later release must still open.
chip:
  kind: gpu
  matmul: {bf16: 100 TFLOP/s, f32: 50 TFLOP/s, f64: 10 TFLOP/s, fp8: 200 TFLOP/s, fp4: 400 TFLOP/s, int8: 200 TOP/s}
  matmul_efficiency: 0.8
  vector: 10 TFLOP/s
  launch: 2 us
  memory: 40 GiB
  memory_headroom: 0.1
  memory_bandwidth: 1 TB/s
  memory_efficiency: 0.9
  host_bandwidth: 20 GB/s
interconnect:
  topology: switch
  max_chips: 4
  axes: 2
  wraparound: never
  bandwidth: 100 GB/s
  efficiency: 0.5
  hop_latency: 1 us
  launch: 4 us
  channels: 2
network: {bandwidth: 200 Gb/s, efficiency: 0.9, hop_latency: 3 us}
size: 1x4
