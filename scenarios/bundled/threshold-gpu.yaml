format: 1
name: The all-gather CSE threshold on GPUs
description: >
  The program of threshold-tpu on four hosts of four H100s, where the NICs limit a gather.
  XLA's scheduler piles the gathers that it cannot hide at the top, so merging first saves memory.
workload: {hlo: regather_partitions16.hlo.gz}
hardware: h100:4x4
passes:
  - all-gather-cse
sweep:
  all-gather-cse.distance_threshold: auto
finished:  # by jax 0.10.2
  - {hlo: regather16.0.hlo.gz, at: {all-gather-cse.distance_threshold: 0}}
  - {hlo: regather16.1.hlo.gz, at: {all-gather-cse.distance_threshold: 20}}
  - {hlo: regather16.2.hlo.gz, at: {all-gather-cse.distance_threshold: 47}}
  - {hlo: regather16.3.hlo.gz, at: {all-gather-cse.distance_threshold: 100000}}
