# Sources as in v5e.yaml, and [cloud]: Google Cloud's documentation. What is not given here is
# taken from v5e.yaml, as an [estimate].
format: 1
extends: v5e
description: TPU v3. A chip is two devices, and the figures are for one
caveat: A TPU v3's efficiencies and latencies are estimates, taken from the v5e. The three training steps that were compared, whose settings are not known, took half of the predicted time.
chip:
  devices: 2  # [jax]
  clock: 938 MHz  # the peak over the MXUs' FLOPs per cycle
  matmul: {bf16: 61.5 TFLOP/s, int8: 61.5 TOP/s, int4: null}  # [cloud] 123 a chip, where jax has 140
  vector: 1.9 TFLOP/s  # [estimate] 2 ALUs x 8 x 128 lanes x the clock
  memory: 15.75 GiB  # [estimate] of 16 GiB, as on v5e
  host_memory: 42.5 GiB  # [cloud] half of a chip's 85
  memory_bandwidth: 450 GB/s  # [cloud] 900 a chip, where jax has 825
  matmul_memory_speed: 1  # [estimate]
  vmem: 16 MiB  # [jax]
  vmem_bandwidth: 3.8 TB/s  # [estimate]
  host_bandwidth: 8 GB/s  # [estimate] half of a chip's PCIe 3 x16
interconnect:
  wraparound: axes-of-32  # [estimate] only a whole side of the pod closes into a ring
  max_chips: 1024  # [cloud]
  bandwidth: 100 GB/s  # [book] per link, one way
  copy_bandwidth: 190 GB/s  # [estimate]
network:
  bandwidth: 3.125 GB/s  # [estimate] as for v5e
