format: 1
name: A better order than XLA's on GPUs
description: >
  For hlosim reorder: the program of threshold-gpu, with a budget that XLA meets only by
  gathering again and waiting. The search chooses what to gather again, and hides most of it.
workload: {hlo: regather_partitions16.hlo.gz}
hardware: h100:4x4
budget: {peak_memory: 3 GiB}
passes:
  - all-gather-cse
sweep:
  all-gather-cse.distance_threshold: auto
finished:  # by jax 0.10.2
  - {hlo: regather16.0.hlo.gz, at: {all-gather-cse.distance_threshold: 0}}
  - {hlo: regather16.1.hlo.gz, at: {all-gather-cse.distance_threshold: 20}}
  - {hlo: regather16.2.hlo.gz, at: {all-gather-cse.distance_threshold: 47}}
  - {hlo: regather16.3.hlo.gz, at: {all-gather-cse.distance_threshold: 100000}}
