format: 1
name: The all-gather CSE threshold on a TPU slice
description: >
  24 fully sharded layers, compiled by JAX 0.4.30 for 16 partitions. Each weight is gathered for
  the forward pass and again for the backward pass. A larger threshold merges more of those pairs,
  which saves transfers and keeps the gathered weights in memory.
workload: {hlo: regather_partitions16.hlo.gz}
hardware: v6e:4x4
passes:
  - all-gather-cse
sweep:
  all-gather-cse.distance_threshold: auto
finished:  # by libtpu 0.0.42
  - {hlo: regather16_v6e.0.hlo.gz, at: {all-gather-cse.distance_threshold: 0}}
  - {hlo: regather16_v6e.1.hlo.gz, at: {all-gather-cse.distance_threshold: 100000}}
