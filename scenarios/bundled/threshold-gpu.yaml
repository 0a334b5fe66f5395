format: 1
name: The all-gather CSE threshold on GPUs
description: >
  The program of threshold-tpu on four hosts of four H100s, where the NICs limit a gather.
  With --hardware h100:2x8 the gathers hide behind compute, and merging them only costs memory.
workload: {hlo: regather_partitions16.hlo.gz}
hardware: h100:4x4
passes:
  - all-gather-cse
sweep:
  all-gather-cse.distance_threshold: auto
